import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.security.MessageDigest;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.opensearch.Version;
import org.opensearch.cluster.node.DiscoveryNode;
import org.opensearch.common.hash.MessageDigests;
import org.opensearch.common.network.NetworkService;
import org.opensearch.common.settings.Setting;
import org.opensearch.common.settings.Settings;
import org.opensearch.common.util.PageCacheRecycler;
import org.opensearch.common.util.concurrent.ThreadContext;
import org.opensearch.core.action.ActionListener;
import org.opensearch.core.common.io.stream.NamedWriteableRegistry;
import org.opensearch.core.indices.breaker.CircuitBreakerService;
import org.opensearch.core.rest.RestStatus;
import org.opensearch.plugins.ActionPlugin;
import org.opensearch.plugins.NetworkPlugin;
import org.opensearch.plugins.Plugin;
import org.opensearch.rest.BytesRestResponse;
import org.opensearch.rest.RestChannel;
import org.opensearch.rest.RestHandler;
import org.opensearch.rest.RestRequest;
import org.opensearch.telemetry.tracing.Tracer;
import org.opensearch.threadpool.ThreadPool;
import org.opensearch.transport.TcpChannel;
import org.opensearch.transport.TcpServerChannel;
import org.opensearch.transport.TcpTransport;
import org.opensearch.transport.Transport;
import org.opensearch.transport.client.node.NodeClient;

/** Keeps a single node to its owner: HTTP takes one login, and the node-to-node port is never opened. */
public final class OwnerOnly extends Plugin implements ActionPlugin, NetworkPlugin {
    /** The hash of the one Authorization header that is let in. Its password is random, so a quick hash will do. */
    private static final Setting<String> LOGIN = Setting.simpleString(
        "quadlens.login_sha256", Setting.Property.NodeScope, Setting.Property.Filtered);

    private static final String REFUSAL = """
        {"error":{"root_cause":[{%1$s}],%1$s},"status":401}""".formatted("""
        "type":"security_exception","reason":"the local engine needs its login, \
        which is in the URL that `quadlens engine status --json` gives its owner\"""");

    private final byte[] login;

    public OwnerOnly(Settings settings) {
        login = HexFormat.of().parseHex(LOGIN.get(settings));
    }

    @Override
    public List<Setting<?>> getSettings() {
        return List.of(LOGIN);
    }

    @Override
    public UnaryOperator<RestHandler> getRestHandlerWrapper(ThreadContext context) {
        return handler -> new RestHandler.Wrapper(handler) {
            @Override
            public void handleRequest(RestRequest request, RestChannel channel, NodeClient client) throws Exception {
                if (hasLogin(request)) {
                    super.handleRequest(request, channel, client);
                } else {
                    var refusal = new BytesRestResponse(RestStatus.UNAUTHORIZED, "application/json", REFUSAL);
                    refusal.addHeader("WWW-Authenticate", "Basic realm=\"quadlens\"");
                    channel.sendResponse(refusal);
                }
            }
        };
    }

    private boolean hasLogin(RestRequest request) {
        var given = Objects.requireNonNullElse(request.header("Authorization"), "");
        return MessageDigest.isEqual(login, MessageDigests.sha256().digest(given.getBytes(UTF_8)));
    }

    /** A node calls itself directly, so a single one needs no connection in either direction. */
    @Override
    public Map<String, Supplier<Transport>> getTransports(
        Settings settings, ThreadPool threads, PageCacheRecycler pages, CircuitBreakerService breakers,
        NamedWriteableRegistry writeables, NetworkService network, Tracer tracer
    ) {
        return Map.of("none", () -> new TcpTransport(
            settings, Version.CURRENT, threads, pages, breakers, writeables, network, tracer
        ) {
            @Override
            protected void doStart() {
                profileSettings.forEach(this::bindServer);
            }

            @Override
            protected TcpServerChannel bind(String profile, InetSocketAddress address) {
                return new Unopened(address);
            }

            @Override
            protected TcpChannel initiateChannel(DiscoveryNode node) throws IOException {
                throw new IOException("the local engine connects to no other node");
            }

            @Override
            protected void stopInternal() {}
        });
    }

    /** An address for the node to call its own, with no socket behind it. */
    private record Unopened(InetSocketAddress getLocalAddress) implements TcpServerChannel {
        @Override
        public boolean isOpen() {
            return false;
        }

        @Override
        public void addCloseListener(ActionListener<Void> listener) {
            listener.onResponse(null);
        }

        @Override
        public void close() {}
    }
}
