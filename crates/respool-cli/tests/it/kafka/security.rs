//! TLS and SASL, from the file that Kafka's own tools take.

use respool_broker::{Broker, free_port};
use serde_json::json;

use super::{Scene, assert_each_once};
use crate::support::{SERVER, Shell};

const PASSWORD: &str = "tr0ub4dor&3";

#[test]
#[ignore = "needs Kafka"]
fn a_java_properties_file_logs_in_over_tls_and_its_secrets_are_neither_printed_nor_stored() {
    let (shell, port) = (Shell::new(), free_port().unwrap());
    shell.ok(
        "for name in broker stranger; do
             keytool -genkeypair -alias $name -keyalg EC -dname CN=$name -ext san=ip:127.0.0.1 -keystore $name.p12 -storepass changeit &&
             keytool -exportcert -rfc -alias $name -keystore $name.p12 -storepass changeit -file $name.pem || exit 1
         done
         keytool -importcert -noprompt -file broker.pem -keystore trust.jks -storepass changeit",
    );
    let module = "org.apache.kafka.common.security.plain.PlainLoginModule required";
    let settings = format!(
        "ssl.keystore.location={}/broker.p12\nssl.keystore.password=changeit\nsasl.enabled.mechanisms=PLAIN\n\
         listener.name.sasl_ssl.plain.sasl.jaas.config={module} user_shop=\"{PASSWORD}\";\n",
        shell.folder.path().display()
    );
    let broker = Broker::start_with(&format!("SASL_SSL://127.0.0.1:{port}"), &settings).unwrap();
    let mut scene = Scene::on(&broker, shell);
    scene.ask("create", json!({ "partitions": 2 }));
    scene.send(1..=20);
    scene.ok("respool stream create orders");

    let flags = format!("--brokers 127.0.0.1:{port} --kafka-config client.properties --once");
    let import = format!("RESPOOL_LOG=trace respool kafka import $TOPIC orders {flags}");
    let mut printed = String::new();
    for (trust, password, more, code, said) in [
        ("trust.jks\nssl.truststore.password=changeit", PASSWORD, "", 0, "Copied 20"),
        ("broker.pem\nssl.truststore.type=PEM", PASSWORD, "", 0, "Copied 0"),
        ("broker.pem", "tr0ub4dor&4", "", 1, "Authentication failed"),
        ("stranger.pem", PASSWORD, "", 1, "certificate verify failed"),
        (
            "trust.jks\nssl.truststore.password=tr0ub4dor",
            PASSWORD,
            "",
            2,
            "ssl.truststore.password",
        ),
        ("broker.pem", PASSWORD, "sasl.pasword=tr0ub4dor", 1, "sasl.pasword"),
    ] {
        let file = format!(
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nssl.truststore.location={trust}\n\
             sasl.jaas.config={module} \\\n  username=\"shop\" password=\"{password}\";\n{more}"
        );
        scene.write("client.properties", &file);
        let ran = scene.exits(code, &import);
        assert!(ran.out.contains(said) || ran.err.contains(said), "{ran:?}");
        printed += &(ran.out + &ran.err);
        if said == "Copied 20" {
            printed += &scene
                .exits(
                    0,
                    &format!("RESPOOL_LOG=trace respool kafka export orders $TOPIC-out {flags}"),
                )
                .err;
        }
    }
    assert_each_once(
        &scene.ask("read", json!({ "topic": format!("{}-out", scene.topic) })),
        1..=20,
    );
    printed +=
        &scene.exits(1, "respool kafka import $TOPIC orders --brokers shop:tr0ub4dor@$BROKERS").err;
    let dump =
        String::from_utf8(SERVER.command("pg_dump").arg(&scene.url).output().unwrap().stdout)
            .unwrap();
    assert!(dump.contains(&scene.topic) && !(printed + &dump).contains("tr0ub4dor"));
}
