package link

import "time"

// redialGap spaces the connections that are made only to see where an address leads.
const redialGap = 250 * time.Millisecond

// Redial has a coming probe connect anew, as the node's address may have moved. The
// link stays if the address still leads to its server.
func (n *Node) Redial() { n.moved.Store(true) }

// Superseded reports whether the node's data now goes to another server than l does.
func (l *Link) Superseded() bool {
	current := l.Node.Link()
	return current != nil && current.Server != l.Server
}
