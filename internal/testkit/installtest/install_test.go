package installtest

import (
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	root   = "../../.."
	owner  = "github.com/shardcache"
	module = owner + "/shardcache"
)

// A shell runs commands in one directory, with some variables set.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) in(dir string, env ...string) shell {
	return shell{s.t, dir, append(append([]string(nil), s.env...), env...)}
}

func (s shell) run(name string, args ...string) string {
	s.t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(s.t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = s.dir, &stderr
	cmd.Env = append(cmd.Environ(), s.env...)
	out, err := cmd.Output()
	require.NoError(s.t, err, "%s %q: %s", name, args, &stderr)
	return strings.TrimSpace(string(out))
}

func fileURL(dir string) string {
	return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(dir), "/")}).String()
}

// sources is a tree without links, and without hidden folders such as .git and .tools.
type sources struct{ fs.FS }

func (s sources) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(s.FS, name)
	return slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() == ".git" || !e.Type().IsRegular() && (!e.IsDir() || strings.HasPrefix(e.Name(), "."))
	}), err
}

// publish commits the source tree, which need not be a checkout, to a new repository
// and returns its URL. It adds no tag: a pseudo-version is the harder case, as it sorts
// below even v0.0.0.
func publish(user shell) string {
	repository := user.in(user.t.TempDir())
	require.NoError(user.t, os.CopyFS(repository.dir, sources{os.DirFS(root)}))
	repository.run("git", "init", "--initial-branch=main")
	repository.run("git", "add", "--all")
	repository.run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--message=Publish")
	return fileURL(repository.dir)
}

// buildProgram makes a user's module that depends on ours, and runs its program.
func buildProgram(user shell, version string) shell {
	project := user.in(user.t.TempDir())
	require.NoError(user.t, os.CopyFS(project.dir, os.DirFS("testdata")))
	project.run("go", "mod", "init", "example.invalid/user")
	project.run("go", "get", module+"@"+version)
	assert.Equal(user.t, "loading\n5 <nil>\n5 <nil>\n5 <nil>", project.run("go", "run", "."))
	return project
}

func installCommand(user shell, version string) {
	bin := user.t.TempDir()
	user.in(bin, "GOBIN="+bin).run("go", "install", module+"/cmd/shardcache@"+version)
	assert.Contains(user.t, user.run(filepath.Join(bin, "shardcache"), "locate", "--nodes", "only-node", "--", "key"), "only-node")
}

func TestUsersCanFetchBuildAndInstall(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the library several times")
	}
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip(err)
	}
	checkout := shell{t: t, dir: root}
	contribs, err := filepath.Glob(filepath.Join(root, "contrib/*/go.mod"))
	require.NoError(t, err)
	require.NotEmpty(t, contribs)

	// Only this step may use the network. The downloads then serve as the proxy.
	checkout.run("go", "mod", "download")
	for _, file := range contribs {
		checkout.in(filepath.Dir(file)).run("go", "mod", "download")
	}
	dependencies := fileURL(filepath.Join(checkout.run("go", "env", "GOMODCACHE"), "cache/download"))

	// A module cache of its own keeps the made-up version out of the real one.
	modules := t.TempDir()
	user := checkout.in(t.TempDir(), "GOMODCACHE="+modules, "GOFLAGS=-modcacherw", "GOPROXY="+dependencies,
		"GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=", "GOWORK=off", "GOTOOLCHAIN=local", "GOVCS=*:git",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+filepath.Join(t.TempDir(), "gitconfig"))
	user.run("git", "config", "--global", "url."+publish(user)+".insteadOf", "https://"+module)

	t.Log("from a git URL")
	project := buildProgram(user.in(user.dir, "GOPRIVATE="+owner), "latest")
	installCommand(project, "latest")
	version := project.run("go", "list", "-m", "-f", "{{.Version}}", module)
	assert.NotContains(t, project.run("go", "list", "-deps"), "redis", "a local cache links no Redis client")

	t.Log("contrib, whose replace directives do not apply to its users")
	for _, file := range contribs {
		contrib := module + "/contrib/" + filepath.Base(filepath.Dir(file))
		project.run("go", "get", module+"@main", contrib+"@main")
		folders, err := filepath.Glob(filepath.Join(filepath.Dir(file), "*"))
		require.NoError(t, err)
		for _, folder := range folders {
			if name := filepath.Base(folder); name != "internal" && filepath.Ext(name) == "" {
				linked := project.run("go", "list", "-mod=mod", "-deps", contrib+"/"+name)
				assert.Equal(t, strings.HasSuffix(name, "redis"), strings.Contains(linked, "rueidis"), "whether %s links a Redis client", name)
			}
		}
	}

	t.Log("from the module zip that go made, with git out of reach")
	proxy := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(proxy, "github.com"), 0o755))
	require.NoError(t, os.Rename(filepath.Join(modules, "cache/download", owner), filepath.Join(proxy, owner)))
	require.NoError(t, os.RemoveAll(filepath.Join(modules, owner)))
	user = user.in(user.dir, "GOPROXY="+fileURL(proxy)+","+dependencies, "GOVCS=*:off")
	buildProgram(user, version)
	installCommand(user, version)
}
