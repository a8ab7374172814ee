package wire

import (
	"errors"
	"strings"

	"github.com/redis/rueidis"
)

const (
	// wrongPassword is the same whatever was sent, so it gives nothing away.
	wrongPassword = "WRONGPASS invalid username-password pair or user is disabled."
	// argumentsFollow is where Redis starts to repeat a command that it does not know.
	argumentsFollow = ", with args beginning with"
)

// WithoutPassword is for the error of a command that carried a password. Servers
// repeat commands in their errors, quoted in many ways and cut short anywhere. So
// their words are kept only up to the first that holds any piece of the password.
func WithoutPassword(err error, password string) error {
	reply, ok := errors.AsType[*rueidis.RedisError](err)
	if !ok || password == "" || reply.Error() == wrongPassword {
		return err
	}
	kept, _, _ := strings.Cut(reply.Error(), argumentsFollow)
	if at := indexOfPiece(kept, password); at >= 0 {
		kept = kept[:strings.LastIndexByte(kept[:at], ' ')+1] + "[the rest may quote the password]"
	}
	if kept == reply.Error() {
		return err
	}
	// It wraps nothing, or the server's words could be unwrapped.
	safe := errors.New("it rejected the login: " + kept)
	if IsSetupError(err) {
		return SetupError{safe}
	}
	return safe
}

// indexOfPiece returns where text first has a few bytes in a row from password, in
// either case, or -1. A long password takes longer pieces, or one would match by chance.
func indexOfPiece(text, password string) int {
	size := min(len(password), 3+len(password)/24, 6)
	for at := 0; at+size <= len(text); at++ {
		for from := 0; from+size <= len(password); from++ {
			if strings.EqualFold(text[at:at+size], password[from:from+size]) {
				return at
			}
		}
	}
	return -1
}
