package redisproc

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

const slotCount = 16384

// StartCluster starts a Redis Cluster of n servers, and waits until it serves. The
// first owners of them share the slots evenly, and the rest are primaries with none.
func StartCluster(n, owners int, config ...string) (Fleet, error) {
	var fleet Fleet
	var buses []string
	for len(fleet) < n {
		bus, reservation, err := reserveAddr()
		if err != nil {
			return nil, errors.Join(err, fleet.Close())
		}
		_, port, _ := net.SplitHostPort(bus)
		server, err := Start(append([]string{"cluster-enabled yes", "cluster-port " + port}, config...)...)
		if err != nil && strings.Contains(err.Error(), "cluster-port") { // Redis 6.2 derives it from the main port
			port = ""
			server, err = Start(append([]string{"cluster-enabled yes"}, config...)...)
		}
		if err != nil {
			return nil, errors.Join(err, reservation.Close(), fleet.Close())
		}
		server.ports = append(server.ports, reservation)
		fleet, buses = append(fleet, server), append(buses, port)
	}
	if err := fleet.formCluster(owners, buses); err != nil {
		return nil, errors.Join(err, fleet.Close())
	}
	return fleet, nil
}

func (f Fleet) formCluster(owners int, buses []string) error {
	for i, s := range f {
		commands := []string{"CLUSTER SET-CONFIG-EPOCH " + strconv.Itoa(i+1)}
		if i < owners {
			commands = append(commands, addSlots(i*slotCount/owners, (i+1)*slotCount/owners)...)
		}
		for j, other := range f[:i] {
			commands = append(commands, "CLUSTER MEET "+strings.Replace(other.addr, ":", " ", 1)+" "+buses[j])
		}
		for _, command := range commands {
			if _, err := s.ask(command); err != nil {
				return err
			}
		}
	}
	deadline := time.Now().Add(startTimeout)
	for _, s := range f {
		for ; ; time.Sleep(20 * time.Millisecond) {
			info, err := s.ask("CLUSTER INFO")
			// Without cluster-require-full-coverage, the state is ok before all slots are known.
			if strings.Contains(info, "cluster_state:ok") && strings.Contains(info, fmt.Sprintf("cluster_slots_ok:%d\r", slotCount)) &&
				strings.Contains(info, fmt.Sprintf("cluster_known_nodes:%d\r", len(f))) {
				break
			}
			if err != nil || time.Now().After(deadline) {
				return errors.Join(err, fmt.Errorf("the cluster did not form:\n%s", info))
			}
		}
	}
	return nil
}

// addSlots returns the commands that give a server the slots from first up to end. Redis 6.2
// takes no ranges, and a line may have 64 KiB.
func addSlots(first, end int) (commands []string) {
	var slots []string
	for slot := first; slot < end; slot++ {
		slots = append(slots, strconv.Itoa(slot))
	}
	for some := range slices.Chunk(slots, 4096) {
		commands = append(commands, "CLUSTER ADDSLOTS "+strings.Join(some, " "))
	}
	return commands
}

// ask runs a command that has plain words for arguments and a string for a reply.
func (s *Server) ask(command string) (string, error) {
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: s.Socket()})
	if err != nil {
		return "", err
	}
	defer c.Close()
	if err := c.SetDeadline(time.Now().Add(startTimeout)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(c, command+"\r\n"); err != nil {
		return "", err
	}
	if err := c.CloseWrite(); err != nil { // a Sentinel has no QUIT
		return "", err
	}
	reply, err := io.ReadAll(c)
	if err == nil && strings.HasPrefix(string(reply), "-") {
		err = fmt.Errorf("%s: %s", command, reply)
	}
	return string(reply), err
}
