package io.pcache;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.TimeUnit;

/** A real PCache over a directory, with a home of its own: one node's mount, or a cluster. */
public final class Daemon implements AutoCloseable {
  private static final String BINARY = System.getProperty("pcache.binary");
  private static Daemon shared;

  public final Path home = Files.createTempDirectory("pcache-java-").toRealPath();
  public final Path origin = Files.createDirectory(home.resolve("origin"));
  public final Path mount = Files.createDirectory(home.resolve("mnt"));
  public final Path secretFile = home.resolve("secret");

  private final Map<String, String> environment = new HashMap<>();
  private Process process;

  private Daemon() throws IOException {
    environment.put("PATH", System.getenv("PATH"));
    environment.put("HOME", home.toString());
    environment.put("XDG_RUNTIME_DIR", home.toString());
    environment.put("AWS_EC2_METADATA_DISABLED", "true");
  }

  /** Returns a mount that lasts as long as the JVM. */
  public static synchronized Daemon shared() {
    if (shared == null) {
      try {
        shared = mounted();
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
      Runtime.getRuntime().addShutdownHook(new Thread(shared::close));
    }
    return shared;
  }

  public static Daemon mounted(String... flags) throws IOException {
    Daemon daemon = new Daemon();
    daemon.environment.put("PCACHE_CLUSTER", daemon.mount.toString());
    return daemon.start(List.of("mount", daemon.origin, daemon.mount, "--foreground"), flags);
  }

  /** Returns a cluster on loopback, with the origin linked at /data. */
  public static Daemon cluster() throws IOException {
    Daemon daemon = new Daemon();
    try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      daemon.environment.put("PCACHE_CLUSTER", "127.0.0.1:" + free.getLocalPort());
    }
    daemon.writePrivately(daemon.secretFile, UUID.randomUUID().toString());
    daemon.environment.put("PCACHE_SECRET_FILE", daemon.secretFile.toString());
    daemon.start(List.of("serve", "--listen", daemon.address()));
    daemon.run("link", "add", "/data", "file://" + daemon.origin);
    return daemon;
  }

  private Daemon start(List<Object> words, String... flags) throws IOException {
    // The time limit ends it even if this JVM crashes.
    List<Object> command = new ArrayList<>(List.of("timeout", "--kill-after=5", "600", BINARY));
    command.addAll(words);
    command.addAll(List.of("--state", home.resolve("state"), "--cache-size", "1G"));
    command.addAll(List.of(flags));
    Path log = home.resolve("log");
    process = builder(command).redirectOutput(log.toFile()).start();
    while (finish(List.of(BINARY, "ls", "pcache:///")).status != 0) {
      assertThat(process.isAlive()).as(Files.readString(log)).isTrue();
    }
    return this;
  }

  /** Returns what a client connects to. */
  public String address() {
    return environment.get("PCACHE_CLUSTER");
  }

  public PCache connect() throws IOException {
    return PCache.connect(address());
  }

  /** Runs the pcache command, which must succeed, and returns what it printed. */
  public String run(Object... words) throws IOException {
    List<Object> command = new ArrayList<>(List.of(BINARY));
    command.addAll(List.of(words));
    return succeed(command);
  }

  /** Runs a JVM that has only the jar on its class path, in the C locale. It must succeed. */
  public String java(Object... words) throws IOException {
    Path java = Path.of(System.getProperty("java.home"), "bin/java");
    List<Object> command = new ArrayList<>(List.of(java, "-XX:TieredStopAtLevel=1"));
    command.addAll(List.of("-cp", System.getProperty("pcache.jar")));
    command.addAll(List.of(words));
    return succeed(command);
  }

  public String shell(String script) throws IOException {
    return succeed(List.of("bash", "-ec", script));
  }

  /** Returns the file of a new key. */
  public Path addKey(String name, String path, String... flags) throws IOException {
    List<Object> words = new ArrayList<>(List.of("key", "add", name, "--path", path, "--json"));
    words.addAll(List.of(flags));
    String json = run(words.toArray());
    Path file = home.resolve(name + ".key");
    writePrivately(file, field(json, "access_key") + ":" + field(json, "secret_key"));
    return file;
  }

  private static String field(String json, String name) {
    return json.replaceFirst("(?s).*\"" + name + "\": *\"([^\"]+)\".*", "$1");
  }

  /** Sends it a signal, such as STOP. */
  public void signal(String name) throws IOException {
    for (ProcessHandle child : process.descendants().toList()) {
      shell("kill -" + name + " " + child.pid());
    }
  }

  @Override
  public void close() {
    process.descendants().forEach(ProcessHandle::destroyForcibly);
    process.onExit().join();
    try {
      finish(List.of("fusermount3", "-uzq", mount));
      succeed(List.of("rm", "-rf", "--one-file-system", home));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private void writePrivately(Path file, String text) throws IOException {
    Files.writeString(file, text + "\n");
    Files.setPosixFilePermissions(file, PosixFilePermissions.fromString("rw-------"));
  }

  private record Outcome(int status, String output) {}

  private String succeed(List<Object> command) throws IOException {
    Outcome outcome = finish(command);
    assertThat(outcome.status).as("%s printed:%n%s", command, outcome.output).isZero();
    return outcome.output;
  }

  private Outcome finish(List<Object> command) throws IOException {
    Process child = builder(command).start();
    child
        .onExit()
        .orTimeout(90, TimeUnit.SECONDS)
        .whenComplete(
            (ended, late) -> {
              if (late != null) {
                child.destroyForcibly();
              }
            });
    String output = new String(child.getInputStream().readAllBytes());
    return new Outcome(child.onExit().join().exitValue(), output);
  }

  private ProcessBuilder builder(List<Object> command) {
    ProcessBuilder builder = new ProcessBuilder(command.stream().map(Object::toString).toList());
    builder.environment().clear();
    builder.environment().putAll(environment);
    return builder.directory(home.toFile()).redirectErrorStream(true);
  }
}
