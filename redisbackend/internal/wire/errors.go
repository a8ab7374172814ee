package wire

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"regexp"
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
	if !ok {
		return false
	}
	cause := causeIn(reply.Error())
	return slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(cause, code) })
}

// scriptWrapper is what Redis 6.2 puts before the error of a command in a script.
var scriptWrapper = regexp.MustCompile(`^(Error running script \(call to \w+\): )?(@user_script: ?\d+: )+-?`)

// causeIn returns an error's text from its code on.
func causeIn(text string) string {
	if !strings.Contains(text, "@user_script") {
		return text
	}
	if text = scriptWrapper.ReplaceAllString(text, ""); strings.HasPrefix(text, "The user executing the script can't") {
		return "NOPERM " + text
	}
	return text
}

// lacks reports whether a server has refused a command that it offers to no user.
func lacks(err error) bool {
	return IsFinal(err) && !RefusedWith(err, "NOPERM", "NOAUTH", "WRONGPASS", "DENIED")
}

// IsRefusal reports whether err is a server's answer, and not the lack of one.
func IsRefusal(err error) bool { return RefusedWith(err, "") }

// IsFull reports whether a server has refused a write for lack of memory.
func IsFull(err error) bool { return RefusedWith(err, "OOM") }

// NeedsScript reports whether a server has not run a script by its name, but may run its
// text. It does not know the script, or does not allow EVALSHA.
func NeedsScript(err error) bool {
	return err != nil && (RefusedWith(err, "NOSCRIPT") || IsRefusal(err) && strings.Contains(strings.ToLower(err.Error()), "evalsha"))
}

// TakesNoWrites reports whether a primary has refused a write, for lack of replicas or
// of a disk, though it still serves reads.
func TakesNoWrites(err error) bool { return RefusedWith(err, "NOREPLICAS", "MISCONF") }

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
		if RefusedWith(err, "NOPERM") || strings.Contains(reply.Error(), "unknown command") {
			err = fmt.Errorf("%w; grant %s on the keys %s*", err, RequiredCommands, Keyspace)
		}
		return SetupError{err}
	}
	switch alert, ok := errors.AsType[*net.OpError](err); {
	case ok && alert.Op == "remote error":
		return SetupError{err}
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return SetupError{fmt.Errorf("%w; trust its authority in Options.TLSConfig, or add skip_verify=true to Options.URL", err)}
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return SetupError{err}
	case errors.As(err, new(tls.RecordHeaderError)):
		return errNoTLS
	case strings.Contains(err.Error(), "unknown message type"):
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
