package link

import (
	"context"
	"strings"

	"github.com/redis/rueidis"
)

const maxRedirects = 4

// A redirect is a server's word that another must be asked.
type redirect struct {
	address string
	once    bool // ASK: the slot is on its way there
}

func (l *Link) redirectIn(reply *rueidis.RedisResult) (to redirect, ok bool) {
	refusal, ok := rueidis.IsRedisErr(reply.Error())
	if !ok {
		return to, false
	}
	words := strings.Fields(refusal.Error())
	if len(words) != 3 || words[0] != "MOVED" && words[0] != "ASK" || !strings.Contains(words[2], ":") {
		return to, false
	}
	colon := strings.LastIndexByte(words[2], ':')
	return redirect{l.Node.PeerAddress(strings.Trim(words[2][:colon], "[]"), words[2][colon+1:]), words[0] == "ASK"}, true
}

// RedirectOf returns the address to which the server sends callers for a key, if it does.
// It is for a link that follows no redirects.
func (l *Link) RedirectOf(ctx context.Context, key string) (address string) {
	replies, err := l.Call(ctx, Call{{"PTTL", key}, {"TIME"}}) // a request that ends in a refusal counts as failed
	if err != nil {
		return ""
	}
	to, _ := l.redirectIn(&replies[0])
	return to.address
}

// follow replaces each redirect among replies by the answer of the server that it
// names, and reports whether there were any. Build makes the ith command anew.
func (l *Link) follow(replies []rueidis.RedisResult, build func(i int) rueidis.Completed) (redirected bool) {
	for range maxRedirects {
		var waiting map[redirect][]int
		for i := range replies {
			if to, ok := l.redirectIn(&replies[i]); ok {
				if waiting == nil {
					waiting = map[redirect][]int{}
				}
				waiting[to] = append(waiting[to], i)
			}
		}
		if waiting == nil {
			break
		}
		redirected = true
		for to, indexes := range waiting {
			if !to.once {
				l.Node.doubt()
			}
			if target := l.config.Redirect(to.address); target != nil {
				target.resend(to, indexes, replies, build)
			}
		}
	}
	return redirected
}

func (l *Link) resend(to redirect, indexes []int, replies []rueidis.RedisResult, build func(i int) rueidis.Completed) {
	var commands []rueidis.Completed
	for _, i := range indexes {
		if to.once {
			commands = append(commands, l.Command("ASKING"))
		}
		commands = append(commands, build(i))
	}
	answers, each := l.Do(commands...), len(commands)/len(indexes)
	for n, i := range indexes {
		replies[i] = answers[(n+1)*each-1]
	}
}
