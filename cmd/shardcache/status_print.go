package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/shardcache/shardcache/internal/toolkit/term"
	"github.com/shardcache/shardcache/redisbackend"
)

func printStatus(w io.Writer, reports []redisbackend.NodeReport, trusting bool) error {
	var notes []string
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NODE\tADDRESS\tSTATE\tSHARE\tKEYS\tMEMORY\tLIMIT\tLATENCY\tVERSION")
	for _, r := range reports {
		fmt.Fprintf(table, "%s\t%s\t%v\t%.1f%%\t", r.Name, r.Addr, stateOf(r), 100*r.Share)
		if r.Err != nil {
			fmt.Fprintln(table, "-\t-\t-\t-\t-")
			notes = append(notes, fmt.Sprintf("%s: %v", r.Name, r.Err))
			continue
		}
		if r.State == redisbackend.Down && !r.Replica {
			notes = append(notes, r.Name+": it answers, but the fleet's clients have it down. If they call it by another name, use that in -nodes.")
		}
		if r.Version == "" { // a proxy tells nothing about itself
			fmt.Fprintf(table, "-\t-\t-\t%.2f ms\t-\n", latencyMS(r))
			continue
		}
		limit := "none"
		if r.MaxMemory > 0 {
			limit = term.Bytes(r.MaxMemory) + ", " + r.EvictionPolicy
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.2f ms\t%s\n", term.Count(r.Keys), term.Bytes(r.UsedMemory), limit, latencyMS(r), r.Version)
	}
	printServices(table, reports, trusting)
	if slices.ContainsFunc(reports, func(r redisbackend.NodeReport) bool { return r.State == redisbackend.Unused }) {
		notes = append(notes, "No client has used these nodes under this fleet's name. If one has, check -fleet.")
	}
	if len(notes) > 0 {
		fmt.Fprintf(table, "\n%s\n", strings.Join(notes, "\n"))
	}
	return table.Flush()
}

// printServices says what each primary behind a URL allows.
func printServices(table io.Writer, reports []redisbackend.NodeReport, trusting bool) {
	heading, answers := "\nPRIMARY\tTRACKING\tWAIT\tREPLICAS\tFAILOVER\n", map[bool]string{true: "yes", false: "no"}
	for _, r := range reports {
		if s := r.Service; s != nil {
			fmt.Fprintf(table, "%s%s\t%s\t%s\t%d\t%s\n", heading, r.Addr, answers[s.Tracking], answers[s.Wait], s.Replicas, failoverOf(s, trusting))
			heading = ""
		}
	}
}

func failoverOf(s *redisbackend.ServiceStatus, trusting bool) string {
	switch {
	case trusting:
		return "unchecked, so old values may come back"
	case s.Warm:
		return "warm"
	case !s.Wait:
		return "cold, as WAIT is denied"
	}
	return "cold, as it has no replica"
}

func stateOf(r redisbackend.NodeReport) string {
	if r.Replica && r.Err == nil {
		return "replica"
	}
	return r.State.String()
}

func latencyMS(r redisbackend.NodeReport) float64 { return float64(r.Latency.Microseconds()) / 1000 }

// A nodeJSON has an error, or else the server's figures.
type nodeJSON struct {
	Name    string  `json:"name"`
	Address string  `json:"address"`
	State   string  `json:"state"`
	Share   float64 `json:"share"`
	Error   string  `json:"error,omitempty"`
	*serverJSON
	Service *serviceJSON `json:"service,omitempty"`
}

type serviceJSON struct {
	Tracking bool `json:"tracking"`
	Wait     bool `json:"wait"`
	Replicas int  `json:"replicas"`
	Warm     bool `json:"warm_failover"`
}

type serverJSON struct {
	Keys           int64   `json:"keys"`
	UsedMemory     int64   `json:"used_memory"`
	MaxMemory      int64   `json:"max_memory"`
	EvictionPolicy string  `json:"eviction_policy"`
	LatencyMS      float64 `json:"latency_ms"`
	Version        string  `json:"version"`
}

func printStatusJSON(w io.Writer, reports []redisbackend.NodeReport) error {
	nodes := make([]nodeJSON, len(reports))
	for i, r := range reports {
		nodes[i] = nodeJSON{Name: r.Name, Address: r.Addr, State: stateOf(r), Share: r.Share, Service: (*serviceJSON)(r.Service)}
		if r.Err != nil {
			nodes[i].Error = r.Err.Error()
		} else {
			nodes[i].serverJSON = &serverJSON{r.Keys, r.UsedMemory, r.MaxMemory, r.EvictionPolicy, latencyMS(r), r.Version}
		}
	}
	return writeJSON(w, nodes)
}
