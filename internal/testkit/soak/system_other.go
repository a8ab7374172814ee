//go:build !linux

package soak

import (
	"errors"
	"os"
)

var errNotLinux = errors.New("the soak runs on Linux only")

var stopSignal, continueSignal os.Signal

func mapLedger(*os.File) (*ledger, func() error, error) { return nil, nil, errNotLinux }
func countSockets() (int64, error)                      { return 0, errNotLinux }
func removeAfterwards([]string) (func() error, error)   { return nil, errNotLinux }
