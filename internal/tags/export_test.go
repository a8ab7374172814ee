package tags

// Rules switches off each rule of the protocol, by name.
var Rules = map[string]func(*Space){
	"log before deleting records":          func(s *Space) { s.off.logFirst = true },
	"read the log after the versions":      func(s *Space) { s.off.logLast = true },
	"tell a new log from a lost one":       func(s *Space) { s.off.identity = true },
	"demand every page":                    func(s *Space) { s.off.wholePages = true },
	"delete a log that cannot be added to": func(s *Space) { s.off.dropLog = true },
	"heed open invalidations":              func(s *Space) { s.off.openings = true },
	"heed what a lagging tier served":      func(s *Space) { s.off.laggingReads = true },
	"look again under a claim":             func(s *Space) { s.off.lookUnderClaim = true },
	"send late joiners round again":        func(s *Space) { s.off.joiners = true },
}
