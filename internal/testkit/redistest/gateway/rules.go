package gateway

import (
	"slices"
	"strconv"
	"strings"

	"github.com/shardcache/shardcache/strategies"
)

// A Rule sees each command before the server does, unless an earlier rule has
// answered it. It is called concurrently for different connections.
type Rule func(*Call)

// A Call is a command on its way.
type Call struct {
	// Words is the command and its arguments. A rule may change them.
	Words []string

	answered bool
	edits    []func(reply string) string
}

// Is reports whether the call is one of the commands, such as "GET" or "CLIENT KILL".
func (c *Call) Is(commands ...string) bool {
	return slices.ContainsFunc(commands, func(command string) bool {
		words := strings.Fields(command)
		return len(words) <= len(c.Words) && slices.EqualFunc(words, c.Words[:len(words)], strings.EqualFold)
	})
}

// Answer keeps the command from the server. The reply is in RESP, as from [Error].
func (c *Call) Answer(reply string) {
	c.answered = true
	c.EditReply(func(string) string { return reply })
}

// EditReply replaces the server's reply, which is in RESP.
func (c *Call) EditReply(edit func(reply string) string) { c.edits = append(c.edits, edit) }

// Deny answers the commands with an error. The text starts with its code.
func Deny(text string, commands ...string) Rule {
	return func(c *Call) {
		if c.Is(commands...) {
			c.Answer(Error(text))
		}
	}
}

// Unknown answers the commands as a server that lacks them does: with their
// arguments, each between two quotes. Redis 6.2 quotes with ` and later ones with '.
func Unknown(quote string, commands ...string) Rule {
	return func(c *Call) {
		if !c.Is(commands...) {
			return
		}
		text := "ERR unknown command " + quote + c.Words[0] + quote + ", with args beginning with: "
		const room = 128 // for all the arguments
		args := ""
		for _, word := range c.Words[1:] {
			if len(args) < room {
				args += quote + word[:min(len(word), room-len(args))] + quote + " "
			}
		}
		c.Answer(Error(text + strings.NewReplacer("\r", " ", "\n", " ").Replace(args)))
	}
}

// HideInfo leaves fields out of the answer to INFO. Scripts still see them.
func HideInfo(fields ...string) Rule {
	hidden := func(line string) bool {
		name, _, _ := strings.Cut(line, ":")
		return slices.Contains(fields, name)
	}
	return func(c *Call) {
		if c.Is("INFO") {
			c.EditReply(func(reply string) string {
				if text, ok := textOf(reply); ok {
					return Bulk(strings.Join(slices.DeleteFunc(strings.Split(text, "\r\n"), hidden), "\r\n"))
				}
				return reply
			})
		}
	}
}

// ScriptsInOneSlot refuses a script whose keys lie in several slots, and lets MGET
// and DEL cross them. So does the proxy of a sharded Redis Enterprise database.
func ScriptsInOneSlot() Rule {
	slots, _ := strategies.New(strategies.ClusterSlots(), []strategies.Node{{Name: "any"}}) // it is valid
	return func(c *Call) {
		if !c.Is("EVAL", "EVALSHA") {
			return
		}
		n, _ := strconv.Atoi(c.Words[2])
		keys := c.Words[3 : 3+n]
		if slices.ContainsFunc(keys, func(key string) bool { return slots.Locate(key).Partition != slots.Locate(keys[0]).Partition }) {
			c.Answer(Error("CROSSSLOT Keys in request don't hash to the same slot"))
		}
	}
}
