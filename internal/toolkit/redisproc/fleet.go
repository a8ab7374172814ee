package redisproc

import "errors"

// A Fleet is servers that are started and closed together.
type Fleet []*Server

// StartFleet starts n servers with the same config, or none if one fails.
func StartFleet(n int, config ...string) (Fleet, error) {
	var fleet Fleet
	for range n {
		server, err := Start(config...)
		if err != nil {
			return nil, errors.Join(err, fleet.Close())
		}
		fleet = append(fleet, server)
	}
	return fleet, nil
}

// Addrs returns each server's host:port.
func (f Fleet) Addrs() []string {
	addrs := make([]string, len(f))
	for i, server := range f {
		addrs[i] = server.Addr()
	}
	return addrs
}

// Close closes every server.
func (f Fleet) Close() error {
	var errs []error
	for _, server := range f {
		errs = append(errs, server.Close())
	}
	return errors.Join(errs...)
}
