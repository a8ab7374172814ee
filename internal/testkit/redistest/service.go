package redistest

import (
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shardcache/shardcache/internal/testkit/redistest/gateway"
	"github.com/shardcache/shardcache/internal/testkit/redistest/relay"
	"github.com/shardcache/shardcache/internal/toolkit/redisproc"
)

// A ServiceKind is a way in which Redis fails over by itself.
type ServiceKind string

// The kinds of service.
const (
	Endpoint ServiceKind = "endpoint" // one address, which moves to the promoted replica
	Sentinel ServiceKind = "sentinel"
	Cluster  ServiceKind = "cluster"
)

// ServiceKinds lists every kind.
var ServiceKinds = []ServiceKind{Endpoint, Sentinel, Cluster}

// MasterName is the name under which a service's Sentinels know its primary.
const MasterName = "main"

// A Service is a primary and its replica, behind one URL. Its methods keep Primary and
// Replica in their present roles. It is for the test's own goroutine.
type Service struct {
	Kind             ServiceKind
	Primary, Replica *Server

	Gateway   *gateway.Gateway // of an Endpoint
	Sentinels []*Server
	// Others are a Cluster's two further primaries, which have no replica. The first
	// third of the slots starts at Primary.
	Others []*Server

	t      testing.TB
	stream *relay.Relay // from the primary of an Endpoint to its replica
}

// StartService starts a service whose servers have config. It takes a few seconds.
func StartService(t testing.TB, kind ServiceKind, config ...string) *Service {
	t.Helper()
	s := &Service{Kind: kind, t: t}
	config = append([]string{redisproc.PromptSync}, config...)
	if kind == Cluster {
		servers := StartCluster(t, 4, 3, append([]string{
			"cluster-node-timeout 2000", "cluster-replica-validity-factor 0", "cluster-require-full-coverage no",
			"cluster-allow-replica-migration no", "cluster-replica-no-failover yes",
		}, config...)...)
		s.Primary, s.Others, s.Replica = servers[0], servers[1:3], servers[3]
		require.NoError(t, s.Replica.Replicate(s.Primary.Server))
		for _, server := range servers {
			require.NoError(t, server.Await("CLUSTER NODES", "slave"))
		}
		return s
	}
	s.Primary, s.Replica = Start(t, config...), Start(t, config...)
	s.Rejoin()
	if kind == Endpoint {
		s.Gateway = StartGateway(t, s.Primary.Addr())
	} else {
		s.Sentinels = StartSentinels(t, 3, s.Primary)
	}
	return s
}

// StartSentinels starts n Sentinels for a primary that has a replica. Each string of
// config is a line of sentinel.conf.
func StartSentinels(t testing.TB, n int, primary *Server, config ...string) []*Server {
	t.Helper()
	fleet, err := redisproc.StartSentinels(n, MasterName, primary.Addr(), append([]string{adminRule}, config...)...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, fleet.Close()) })
	sentinels := make([]*Server, len(fleet))
	for i, sentinel := range fleet {
		sentinels[i] = &Server{sentinel, t}
	}
	return sentinels
}

// URL returns what clients are given.
func (s *Service) URL() string {
	switch s.Kind {
	case Endpoint:
		return "redis://" + s.Gateway.Addr()
	case Cluster:
		return s.Others[0].URL()
	}
	url := s.Sentinels[0].URL() + "?master_name=" + MasterName
	for _, sentinel := range s.Sentinels[1:] {
		url += "&addr=" + sentinel.Addr()
	}
	return url
}

// HoldReplication keeps all further writes from the replica, until Rejoin.
func (s *Service) HoldReplication() {
	if s.Kind == Endpoint {
		s.stream.Stall()
		return
	}
	// Sentinels and a Cluster would take a relay for another primary.
	s.Replica.Do("CONFIG", "SET", "masteruser", "nobody")
	s.Replica.Do("CONFIG", "SET", "masterauth", "wrong")
	s.Replica.Do("CLIENT", "KILL", "TYPE", "master")
}

// FailOver promotes the replica while the primary runs, and returns once clients can see
// that. Only a Cluster demotes the old primary at once, or waits for its last writes. It
// cannot do the second while replication is held, and then force must be set.
func (s *Service) FailOver(force bool) {
	s.t.Helper()
	switch {
	case s.Kind == Endpoint:
		s.Replica.Do("REPLICAOF", "NO", "ONE")
	case s.Kind == Sentinel:
		require.NoError(s.t, s.Sentinels[0].Await("SENTINEL FAILOVER "+MasterName, "OK"))
	case force:
		s.Replica.Do("CLUSTER", "FAILOVER", "FORCE")
	default:
		s.Replica.Do("CLUSTER", "FAILOVER")
	}
	s.awaitPromotion()
}

// Crash kills the primary, and returns once clients can see that the replica has been promoted.
func (s *Service) Crash() {
	s.t.Helper()
	s.Primary.Kill()
	switch s.Kind {
	case Endpoint:
		s.Replica.Do("REPLICAOF", "NO", "ONE")
	case Cluster:
		s.Replica.Do("CONFIG", "SET", "cluster-replica-no-failover", "no")
		defer s.Replica.Do("CONFIG", "SET", "cluster-replica-no-failover", "yes")
	}
	s.awaitPromotion()
}

func (s *Service) awaitPromotion() {
	s.t.Helper()
	require.NoError(s.t, s.Replica.AwaitPrimary())
	s.Primary, s.Replica = s.Replica, s.Primary
	if s.Kind == Endpoint {
		s.Gateway.MoveTo(s.Primary.Addr())
	}
	_, port, _ := net.SplitHostPort(s.Primary.Addr())
	for _, sentinel := range s.Sentinels {
		require.NoError(s.t, sentinel.Await("SENTINEL GET-MASTER-ADDR-BY-NAME "+MasterName, "\n"+port+"\r"))
	}
	for _, other := range s.Others {
		id, _ := s.Primary.Do("CLUSTER", "MYID").(string)
		require.NoError(s.t, other.Await("CLUSTER REPLICAS "+id, "*")) // which is an error for a replica
	}
}

// Rejoin has the replica, which must be running, follow the primary again.
func (s *Service) Rejoin() {
	s.t.Helper()
	s.Replica.Do("CONFIG", "SET", "masteruser", adminUser)
	s.Replica.Do("CONFIG", "SET", "masterauth", adminPassword)
	switch s.Kind {
	case Endpoint:
		s.stream = StartRelay(s.t, s.Primary.Addr())
		require.NoError(s.t, s.Replica.Follow(s.stream.Addr()))
	case Sentinel:
		require.NoError(s.t, s.Replica.Follow(s.Primary.Addr()))
	case Cluster:
		require.NoError(s.t, s.Replica.AwaitReplica())
	}
	// The primary counts a replica only once that has acknowledged its copy.
	require.NoError(s.t, s.Primary.Await("INFO replication", "state=online"))
}

// Servers returns those that hold data.
func (s *Service) Servers() []*Server {
	return slices.Concat([]*Server{s.Primary, s.Replica}, s.Others)
}
