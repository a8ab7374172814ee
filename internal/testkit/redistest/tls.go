package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// A TLSServer also listens for TLS, with a self-signed certificate for
// 127.0.0.1 and localhost.
type TLSServer struct {
	*Server
	TLSAddr string
	// ClientConfig trusts the server. It also has a client certificate, which
	// the server asks for under "tls-auth-clients yes".
	ClientConfig *tls.Config
}

// StartTLS is like [Start], with a TLS port beside the plain one.
func StartTLS(t testing.TB, config ...string) *TLSServer {
	t.Helper()
	return NewCertificate(t).Start(t, Start, config...)
}

// A Certificate is for servers that must trust each other.
type Certificate struct {
	// ClientConfig is as in [TLSServer].
	ClientConfig      *tls.Config
	certFile, keyFile string
}

// NewCertificate makes a self-signed certificate for 127.0.0.1 and localhost.
func NewCertificate(t testing.TB) Certificate {
	t.Helper()
	certPEM, keyPEM := selfSigned(t)
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	require.NoError(t, os.WriteFile(certFile, certPEM, 0o600))
	require.NoError(t, os.WriteFile(keyFile, keyPEM, 0o600))

	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(pair.Leaf)
	return Certificate{&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}, certFile, keyFile}
}

// Files returns the paths of the certificate and its key, both in PEM form.
func (c Certificate) Files() (cert, key string) { return c.certFile, c.keyFile }

// Start adds a TLS port to the server that start, which is [Start] or [StartWithFile], starts.
func (c Certificate) Start(t testing.TB, start func(testing.TB, ...string) *Server, config ...string) *TLSServer {
	t.Helper()
	addr, err := redisproc.FreeAddr()
	require.NoError(t, err)
	_, port, _ := net.SplitHostPort(addr)
	server := start(t, append([]string{
		"tls-port " + port,
		`tls-cert-file "` + c.certFile + `"`,
		`tls-key-file "` + c.keyFile + `"`,
		`tls-ca-cert-file "` + c.certFile + `"`,
		"tls-auth-clients no",
	}, config...)...)
	return &TLSServer{server, addr, c.ClientConfig}
}

func selfSigned(t testing.TB) (certPEM, keyPEM []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "redistest"},
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}
