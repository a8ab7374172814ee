package wire

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/rueidis"

	"github.com/shardcache/shardcache/store"
)

var (
	// ErrUnavailable is wrapped by the error of each call that a node could not serve in time.
	ErrUnavailable = store.ErrUnavailable
	// ErrClosed says that a command was not sent, as its connection had ended.
	ErrClosed = errors.New("the connection is closed")
	// ErrSilent says that a server has not answered in time.
	ErrSilent = errors.New("no answer in time")
	// ErrReplica is the fault of a server that is no primary.
	ErrReplica = errors.New("it is a replica")
)

// Unavailable wraps [ErrUnavailable]. It keeps only the words of its cause, since a
// probe's timeout must not pass for the end of the caller's context.
func Unavailable(cause string) error { return fmt.Errorf("%w: %s", ErrUnavailable, cause) }

// A Retryable is the error of a step that had no effect, and may do better later.
type Retryable struct{ Err error }

func (r Retryable) Error() string { return r.Err.Error() }
func (r Retryable) Unwrap() error { return r.Err }

// A SetupError is a fault that waiting will not mend.
type SetupError struct{ Err error }

func (e SetupError) Error() string { return e.Err.Error() }
func (e SetupError) Unwrap() error { return e.Err }

// IsSetupError reports whether err wraps a [SetupError].
func IsSetupError(err error) bool { return errors.As(err, new(SetupError)) }

// passingFaults start the errors of a server that is unfit only for now.
var passingFaults = []string{
	"LOADING", "READONLY", "MISCONF", "BUSY", "MASTERDOWN", "NOREPLICAS", "TRYAGAIN", "OOM", "max number of clients",
	"MOVED", "ASK", "CLUSTERDOWN", "UNBLOCKED",
}

// RefusedWith reports whether a server gave err, starting with one of the codes.
func RefusedWith(err error, codes ...string) bool {
	reply, ok := errors.AsType[*rueidis.RedisError](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(reply.Error(), code) })
}

// IsRefusal reports whether err is a server's answer, and not the lack of one.
func IsRefusal(err error) bool { return RefusedWith(err, "") }

// IsFull reports whether a server has refused a write for lack of memory.
func IsFull(err error) bool { return RefusedWith(err, "OOM") }

// IsPassing reports whether a server has refused a call only for now.
func IsPassing(err error) bool { return RefusedWith(err, passingFaults...) }

// IsFinal reports whether a server has refused a call, and would soon do so again.
func IsFinal(err error) bool { return IsRefusal(err) && (IsFull(err) || !IsPassing(err)) }

// classify marks the errors of a new connection that call for a change in
// configuration.
func classify(err error) error {
	if reply, ok := errors.AsType[*rueidis.RedisError](err); ok {
		if IsPassing(err) {
			return err
		}
		if strings.HasPrefix(reply.Error(), "NOPERM") || strings.Contains(reply.Error(), "unknown command") {
			err = fmt.Errorf("%w; grant %s on the keys %s*", err, RequiredCommands, Keyspace)
		}
		return SetupError{err}
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" ||
		errors.As(err, new(*tls.CertificateVerificationError)) || errors.As(err, new(tls.RecordHeaderError)) {
		return SetupError{err}
	}
	if strings.Contains(err.Error(), "unknown message type") {
		return SetupError{fmt.Errorf("it does not speak the Redis protocol: %w", err)}
	}
	return err
}

// NothingListens reports whether a dial was refused.
func NothingListens(err error) bool {
	const refusedOnWindows = syscall.Errno(10061)
	dial, ok := errors.AsType[*net.OpError](err)
	return ok && dial.Op == "dial" && !IsSetupError(err) &&
		(errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, refusedOnWindows) || errors.Is(err, fs.ErrNotExist))
}
