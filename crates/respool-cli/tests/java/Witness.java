import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka's own Java clients, as the tests' independent witness. It answers each line of JSON with one. Bytes travel
 * as text with one character for each.
 */
final class Witness {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final Duration POLL = Duration.ofMillis(50);

    private final String brokers;
    private final Admin admin;
    private final Map<String, KafkaConsumer<byte[], byte[]>> members = new HashMap<>();

    private Witness(String brokers) {
        this.brokers = brokers;
        this.admin = Admin.create(Map.of("bootstrap.servers", brokers));
    }

    public static void main(String[] arguments) throws Exception {
        var witness = new Witness(arguments[0]);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            System.out.write(JSON.writeValueAsBytes(witness.answer(JSON.readTree(line))));
            System.out.println();
        }
        System.exit(0);
    }

    private Object answer(JsonNode request) throws Exception {
        String topic = request.path("topic").asText();
        String group = request.path("group").asText();
        var partition = new TopicPartition(topic, request.path("partition").asInt());
        int partitions = request.path("partitions").asInt();
        long offset = request.path("offset").asLong();
        switch (request.get("do").asText()) {
            case "create" -> {
                var settings = new HashMap<String, String>();
                request.path("settings").properties().forEach(one -> settings.put(one.getKey(), one.getValue().asText()));
                admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 1).configs(settings))).all().get();
                awaitPartitions(topic, partitions);
            }
            case "grow" -> {
                admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(partitions))).all().get();
                awaitPartitions(topic, partitions);
            }
            case "delete" -> admin.deleteTopics(List.of(topic)).all().get();
            case "expire" -> admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(offset))).all().get();
            case "forget" -> {
                for (var listing : admin.listGroups().all().get()) {
                    if (listing.groupId().endsWith(group)) {
                        admin.deleteConsumerGroups(List.of(listing.groupId())).all().get();
                    }
                }
            }
            case "commit" -> admin.alterConsumerGroupOffsets(group, Map.of(partition, new OffsetAndMetadata(offset))).all().get();
            case "join" -> members.put(group, member(topic, group, request));
            case "leave" -> members.remove(group).close();
            case "produce" -> {
                return produce(topic, request);
            }
            case "read" -> {
                try (var consumer = consumer(Map.of())) {
                    consumer.assign(partitionsOf(consumer, topic));
                    return take(consumer, Long.MAX_VALUE, new HashMap<>());
                }
            }
            case "consume" -> {
                try (var consumer = member(topic, group, request)) {
                    var reached = new HashMap<TopicPartition, OffsetAndMetadata>();
                    var taken = take(consumer, request.path("max").asLong(Long.MAX_VALUE), reached);
                    consumer.commitSync(reached);
                    return taken;
                }
            }
            default -> throw new IllegalArgumentException(request.toString());
        }
        return null;
    }

    private void awaitPartitions(String topic, int count) {
        try (var consumer = consumer(Map.of("metadata.max.age.ms", 50))) {
            while (partitionsOf(consumer, topic).size() < count) {
                Thread.onSpinWait();
            }
            consumer.endOffsets(partitionsOf(consumer, topic));
        }
    }

    private static List<TopicPartition> partitionsOf(KafkaConsumer<byte[], byte[]> consumer, String topic) {
        return consumer.listTopics().getOrDefault(topic, List.of()).stream()
                .map(info -> new TopicPartition(topic, info.partition()))
                .toList();
    }

    private KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> more) {
        var settings = new HashMap<>(more);
        settings.putAll(Map.of(
                "bootstrap.servers", brokers, "client.id", "witness", "enable.auto.commit", false,
                "isolation.level", "read_committed", "auto.offset.reset", "earliest", "fetch.max.wait.ms", 20));
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    /** A member that holds its partitions, and has not been given a record yet. */
    private KafkaConsumer<byte[], byte[]> member(String topic, String group, JsonNode request) {
        var consumer = consumer(Map.of("group.id", group, "group.protocol", request.path("protocol").asText("classic")));
        consumer.subscribe(List.of(topic));
        while (consumer.assignment().isEmpty()) {
            var early = consumer.poll(POLL);
            early.partitions().forEach(one -> consumer.seek(one, early.records(one).get(0).offset()));
        }
        return consumer;
    }

    /** Up to `max` records, or all that there are. `reached` gets the offsets to commit. */
    private static List<Object> take(
            KafkaConsumer<byte[], byte[]> consumer, long max, Map<TopicPartition, OffsetAndMetadata> reached) {
        var ends = consumer.endOffsets(consumer.assignment());
        var taken = new ArrayList<Object>();
        while (ends.entrySet().stream().anyMatch(end -> consumer.position(end.getKey()) < end.getValue())) {
            for (var record : consumer.poll(POLL)) {
                if (taken.size() == max) {
                    return taken;
                }
                taken.add(describe(record));
                reached.put(new TopicPartition(record.topic(), record.partition()), new OffsetAndMetadata(record.offset() + 1));
            }
        }
        consumer.assignment().forEach(one -> reached.put(one, new OffsetAndMetadata(consumer.position(one))));
        return taken;
    }

    /** Says on which partition each record lies. */
    private List<Integer> produce(String topic, JsonNode request) throws Exception {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", brokers));
        settings.put("compression.type", request.path("compression").asText("none"));
        String ending = request.path("transaction").asText();
        if (!ending.isEmpty()) {
            settings.put("transactional.id", "witness-" + topic);
        }
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            if (!ending.isEmpty()) {
                producer.initTransactions();
                producer.beginTransaction();
            }
            var sent = new ArrayList<Future<RecordMetadata>>();
            for (JsonNode one : request.get("records")) {
                Integer partition = one.has("partition") ? one.get("partition").asInt() : null;
                Long time = one.has("time") ? one.get("time").asLong() : null;
                var record = new ProducerRecord<>(topic, partition, time, bytes(one.path("key")), bytes(one.path("value")));
                one.path("headers").forEach(header -> record.headers().add(header.get(0).asText(), bytes(header.get(1))));
                sent.add(producer.send(record));
            }
            var partitions = new ArrayList<Integer>();
            for (var answer : sent) {
                partitions.add(answer.get().partition());
            }
            if (ending.equals("commit")) {
                producer.commitTransaction();
            } else if (ending.equals("abort")) {
                producer.abortTransaction();
            }
            return partitions;
        }
    }

    private static Map<String, Object> describe(ConsumerRecord<byte[], byte[]> record) {
        var headers = new ArrayList<List<String>>();
        record.headers().forEach(header -> headers.add(Arrays.asList(header.key(), text(header.value()))));
        var described = new HashMap<String, Object>(
                Map.of("partition", record.partition(), "offset", record.offset(), "time", record.timestamp(), "headers", headers));
        described.put("key", text(record.key()));
        described.put("value", text(record.value()));
        return described;
    }

    private static byte[] bytes(JsonNode text) {
        return text.isTextual() ? text.asText().getBytes(StandardCharsets.ISO_8859_1) : null;
    }

    private static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.ISO_8859_1);
    }
}
