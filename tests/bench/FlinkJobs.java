// A Flink cluster in one JVM. It reads jobs, and answers each, in lines of JSON. See flink.py.

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.nio.file.*;
import java.util.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.minicluster.*;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.api.*;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.functions.*;

public class FlinkJobs {
    static final ObjectMapper JSON = new ObjectMapper();

    /** A lookup join with a full cache, which the files connector lacks. A plain join would keep
     * the whole stream as state. */
    @DataTypeHint(value = "STRING", bridgedTo = StringData.class)
    public static class Lookup extends TableFunction<StringData> {
        private final String path;
        private transient Map<Object, StringData> values;

        public Lookup(String path) {
            this.path = path;
        }

        @Override
        public void open(FunctionContext context) throws IOException {
            values = new HashMap<>();
            for (String line : Files.readAllLines(Path.of(path))) {
                var fields = JSON.readTree(line).elements();
                JsonNode key = fields.next();
                var value = StringData.fromString(fields.next().asText());
                values.put(key.isNumber() ? (Object) key.asLong() : key.asText(), value);
            }
        }

        public void eval(String key) {
            find(key);
        }

        public void eval(Long key) {
            find(key);
        }

        private void find(Object key) {
            var value = values.get(key);
            if (value != null) collect(value);
        }
    }

    record Job(Map<String, String> settings, Map<String, String> lookups, List<String> statements,
            String query, Map<String, String> sink, String[] partitionBy, String printed,
            boolean printsKinds) {}

    static Map<String, Object> run(MiniCluster cluster, Job job) throws Exception {
        long began = System.nanoTime();
        var printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed));
        var settings = Configuration.fromMap(job.settings);
        settings.setString("rest.port", "" + cluster.getRestAddress().get().getPort());
        var tables = TableEnvironment.create(settings);
        job.lookups.forEach((name, path) -> tables.createTemporaryFunction(name, new Lookup(path)));
        job.statements.forEach(tables::executeSql);
        var sink = TableDescriptor.forConnector(job.sink.remove("connector"));
        job.sink.forEach(sink::option);
        var rows = tables.sqlQuery(job.query);
        var started = rows.executeInsert(sink.partitionedBy(job.partitionBy).build());
        // The client's own wait polls, and so would add up to two seconds.
        var result = cluster.requestJobResult(started.getJobClient().get().getJobID()).get();
        result.toJobExecutionResult(FlinkJobs.class.getClassLoader());
        double seconds = (System.nanoTime() - began) / 1e9, now = System.currentTimeMillis() / 1e3;
        var header = String.join(",", rows.getResolvedSchema().getColumnNames()) + "\n";
        var lines = printed.toString().replaceAll("(?m)^[^\\[\n]*(..)\\[", job.printsKinds ? "$1," : "")
                .replaceAll("(?m)]$", "").replace(", ", ",");
        Files.writeString(Path.of(job.printed), (job.printsKinds ? "change," : "") + header + lines);
        return Map.of("seconds", seconds, "done_at", now);
    }

    public static void main(String[] args) throws Exception {
        var replies = System.out;
        var settings = Configuration.fromMap(Map.of(
                "taskmanager.memory.managed.size", "1g",
                "taskmanager.memory.network.min", "256m",
                "taskmanager.memory.network.max", "256m",
                "heartbeat.timeout", "10 min",
                "rest.address", "127.0.0.1",
                "rest.bind-address", "127.0.0.1",
                "rest.bind-port", "0",
                "jobmanager.bind-host", "127.0.0.1",
                "taskmanager.bind-host", "127.0.0.1"));
        var cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setNumSlotsPerTaskManager(Integer.parseInt(args[0]))
                .build());
        cluster.start();
        var requests = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> reply;
            try {
                reply = run(cluster, JSON.readValue(line, Job.class));
            } catch (Exception error) {
                var trace = new StringWriter();
                error.printStackTrace(new PrintWriter(trace));
                reply = Map.of("error", trace.toString().replaceAll("(?m)^\t.*\n", ""));
            }
            replies.println("reply: " + JSON.writeValueAsString(reply));
        }
        cluster.close();
        System.exit(0);
    }
}
