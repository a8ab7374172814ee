package redisproc

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
)

// reserveAddr returns a loopback address on which nothing listens, and keeps it
// from other callers in any process until the reservation is closed. Otherwise one
// test's server could start where another's was killed, and join that fleet.
//
// The reservation is the UDP port of the same number. That number lies below those
// that systems give to outgoing connections, so none of them takes it either.
func reserveAddr() (addr string, reservation io.Closer, err error) {
	const lowest, count = 12000, 20000
	for range 100 {
		addr = "127.0.0.1:" + strconv.Itoa(lowest+rand.IntN(count))
		if reservation, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		var l net.Listener
		if l, err = net.Listen("tcp", addr); err == nil {
			return addr, reservation, l.Close()
		}
		err = errors.Join(err, reservation.Close())
	}
	return "", nil, fmt.Errorf("no free loopback port: %w", err)
}

// FreeAddr returns a loopback address on which nothing listens, and which belongs
// to no server that is down.
func FreeAddr() (string, error) {
	addr, reservation, err := reserveAddr()
	if err != nil {
		return "", err
	}
	return addr, reservation.Close()
}
