// Package hosts gives tests host names whose addresses they can change.
//
// Importing it replaces the process's resolver with one that answers from memory, so
// no query leaves the process. Names in the system's hosts file still work.
package hosts

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
)

// The resolver is replaced before any test runs, as dials read it without a lock.
func init() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go serve(server)
		return client, nil
	}}
}

var (
	mu    sync.Mutex
	known = map[string]*Host{}
)

// A Host is a name under .test, and its IPv4 addresses.
type Host struct {
	Name string

	// Under mu.
	ips     []netip.Addr
	each    int
	lookups int
}

// New returns a new name for the IPs.
func New(ips ...string) *Host {
	mu.Lock()
	h := &Host{Name: fmt.Sprintf("redis%d.test", len(known))}
	known[h.Name] = h
	mu.Unlock()
	h.MoveTo(ips...)
	return h
}

// MoveTo answers with all the IPs, in an order that rotates. With none, the name is unknown.
func (h *Host) MoveTo(ips ...string) { h.set(len(ips), ips) }

// Rotate answers with one of the IPs at a time, in turn.
func (h *Host) Rotate(ips ...string) { h.set(1, ips) }

func (h *Host) set(each int, ips []string) {
	mu.Lock()
	defer mu.Unlock()
	h.ips, h.each = nil, each
	for _, ip := range ips {
		h.ips = append(h.ips, netip.MustParseAddr(ip))
	}
}

// Lookups returns how often the name's IPv4 addresses have been asked for.
func (h *Host) Lookups() int {
	mu.Lock()
	defer mu.Unlock()
	return h.lookups
}

func lookUp(name string, wantsIPv4 bool) (ips []netip.Addr, exists bool) {
	mu.Lock()
	defer mu.Unlock()
	h := known[name]
	if h != nil && wantsIPv4 {
		for i := range h.each {
			ips = append(ips, h.ips[(h.lookups+i)%len(h.ips)])
		}
		h.lookups++
	}
	return ips, h != nil && h.each > 0
}

// serve answers one query, framed as over TCP (RFC 1035, section 4.2.2).
func serve(c net.Conn) {
	defer c.Close()
	var size uint16
	if binary.Read(c, binary.BigEndian, &size) != nil {
		return
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(c, query); err == nil {
		reply := answer(query)
		_, _ = c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)) // the resolver may have given up
	}
}

func answer(query []byte) []byte {
	const (
		headerSize    = 12
		typeA         = 1
		authoritative = 0x8580
		noSuchName    = 3
		// recordStart points to the question's name, and goes on with type A, class IN,
		// no time to live, and the size of an address.
		recordStart = "\xc0\x0c" + "\x00\x01" + "\x00\x01" + "\x00\x00\x00\x00" + "\x00\x04"
	)
	var labels []string
	at := headerSize
	for ; query[at] != 0; at += 1 + int(query[at]) {
		labels = append(labels, string(query[at+1:][:query[at]]))
	}
	ips, exists := lookUp(strings.Join(labels, "."), binary.BigEndian.Uint16(query[at+1:]) == typeA)
	flags := uint16(authoritative)
	if !exists {
		flags |= noSuchName
	}
	reply := query[:2:2]
	for _, field := range []uint16{flags, 1, uint16(len(ips)), 0, 0} {
		reply = binary.BigEndian.AppendUint16(reply, field)
	}
	reply = append(reply, query[headerSize:at+5]...)
	for _, ip := range ips {
		reply = append(append(reply, recordStart...), ip.AsSlice()...)
	}
	return reply
}
