package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"os"
)

// tlsFlags are named as those of redis-cli.
type tlsFlags struct {
	on, insecure               bool
	authority, cert, key, name string
}

func declareTLS(flags *flag.FlagSet) *tlsFlags {
	f := new(tlsFlags)
	flags.BoolVar(&f.on, "tls", false, "use TLS for a bare host:port, as for a rediss:// URL; the other TLS flags imply it")
	flags.StringVar(&f.authority, "cacert", "", "a PEM `file` with the authorities to trust for TLS (default the system's)")
	flags.StringVar(&f.cert, "cert", "", "a PEM `file` with the client's TLS certificate")
	flags.StringVar(&f.key, "key", "", "a PEM `file` with the private key of -cert (default the same file)")
	flags.StringVar(&f.name, "sni", "", "the `name` that the servers' TLS certificate must have (default each host)")
	flags.BoolVar(&f.insecure, "insecure", false, "accept any TLS certificate")
	return f
}

// config returns nil if none of the flags was given.
func (f *tlsFlags) config() (*tls.Config, error) {
	switch {
	case *f == tlsFlags{}:
		return nil, nil
	case f.key != "" && f.cert == "":
		return nil, usagef("-key needs -cert")
	case f.insecure && f.authority != "":
		return nil, usagef("-cacert has no use with -insecure")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: f.name, InsecureSkipVerify: f.insecure}
	if f.authority != "" {
		text, err := os.ReadFile(f.authority)
		if err != nil {
			return nil, usagef("-cacert: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, usagef("-cacert: %s holds no certificate in PEM form", f.authority)
		}
	}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, cmp.Or(f.key, f.cert))
		if err != nil {
			return nil, usagef("-cert and -key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
