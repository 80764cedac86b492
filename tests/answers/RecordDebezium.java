import io.apicurio.registry.utils.converter.avro.AvroData;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/** Runs Debezium's engine, and prints each event's key and value in every encoding, in base64. */
public class RecordDebezium {
  static final AvroData AVRO = new AvroData(100);

  public static void main(String[] arguments) {
    Properties settings = new Properties();
    for (String each : arguments) settings.put(each.split("=", 2)[0], each.split("=", 2)[1]);
    DebeziumEngine.create(Connect.class).using(settings).notifying(event -> {
      SourceRecord record = event.value();
      System.out.println("event " + forms(record.keySchema(), record.key())
          + " " + forms(record.valueSchema(), record.value()));
    }).build().run();
  }

  static String forms(Schema schema, Object value) {
    if (value == null) return "-";
    List<byte[]> forms = new ArrayList<>();
    for (String form : List.of("true BASE64", "false BASE64", "true NUMERIC")) {
      JsonConverter converter = new JsonConverter();
      String[] own = form.split(" ");
      converter.configure(Map.of("schemas.enable", own[0], "decimal.format", own[1]), false);
      forms.add(converter.fromConnectData("", schema, value));
    }
    org.apache.avro.Schema shape = AVRO.fromConnectSchema(schema);
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try {
      new GenericDatumWriter<Object>(shape).write(
          AVRO.fromConnectData(schema, value), EncoderFactory.get().directBinaryEncoder(bytes, null));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    forms.add(shape.toString().getBytes(StandardCharsets.UTF_8));
    forms.add(bytes.toByteArray());
    return String.join(",", forms.stream().map(Base64.getEncoder()::encodeToString).toList());
  }
}
