package redisproc

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
)

// Listen listens on a loopback port, and keeps that port from other callers in any
// process until the reservation is closed, even while nothing listens on it. Otherwise
// one test's server could start where another's was killed, and join that fleet.
//
// The reservation is the UDP port of the same number. That number lies below those
// that systems give to outgoing connections, so none of them takes it either.
func Listen() (l net.Listener, reservation io.Closer, err error) {
	const lowest, count = 12000, 20000
	for range 100 {
		addr := "127.0.0.1:" + strconv.Itoa(lowest+rand.IntN(count))
		if reservation, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		if l, err = net.Listen("tcp", addr); err == nil {
			return l, reservation, nil
		}
		err = errors.Join(err, reservation.Close())
	}
	return nil, nil, fmt.Errorf("no free loopback port: %w", err)
}

// reserveAddr is Listen for a port that another process will listen on.
func reserveAddr() (addr string, reservation io.Closer, err error) {
	l, reservation, err := Listen()
	if err != nil {
		return "", nil, err
	}
	return l.Addr().String(), reservation, l.Close()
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
