//! One Kafka broker on loopback, from the jars that `pom.xml` names. It ends with the process that started it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// The variable that names the folder with Kafka's jars.
pub const LIBS: &str = "RESPOOL_KAFKA_LIBS";
/// How to fill that folder.
pub const ADVICE: &str = "Run `.ci/kafka FOLDER`, and set RESPOOL_KAFKA_LIBS to that folder.";

/// Runs its arguments, and kills them once its own input ends, as that does when the parent dies.
const WATCHDOG: &str = r#"exec 3<&0; "$@" & broker=$!; { read -r _ <&3; kill -9 $broker; } >/dev/null 2>&1 & wait $broker"#;

/// Whether Kafka's jars are there.
pub fn is_installed() -> bool {
    std::env::var_os(LIBS).is_some()
}

fn java_options() -> io::Result<[String; 2]> {
    let libs =
        std::env::var(LIBS).map_err(|_| io::Error::other(format!("Kafka is missing. {ADVICE}")))?;
    Ok(["-cp".to_owned(), format!("{libs}/*")])
}

/// A short-lived Java program, with Kafka's jars on its class path.
pub fn java(main: &str) -> io::Result<Command> {
    let mut command = Command::new("java");
    command.args(java_options()?).args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    command.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", main]);
    Ok(command)
}

/// A port that is free just now.
pub fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// A broker that is its own controller.
#[derive(Debug)]
pub struct Broker {
    process: Option<Child>,
    port: u16,
    folder: TempDir,
}

impl Broker {
    /// Starts one with Kafka's defaults, as far as a single broker can have them.
    pub fn start() -> io::Result<Self> {
        Self::start_with("", "")
    }

    /// Starts one with one more listener, such as `SASL_SSL://127.0.0.1:9093`, and more lines of settings.
    pub fn start_with(listener: &str, settings: &str) -> io::Result<Self> {
        let (folder, port, controller) = (TempDir::new()?, free_port()?, free_port()?);
        let listeners =
            format!("PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller},{listener}");
        let (listeners, data) = (listeners.trim_end_matches(','), folder.path().join("data"));
        let settings = format!(
            "process.roles=broker,controller\nnode.id=1\nlog.dirs={}\n\
             listeners={listeners}\ncontroller.listener.names=CONTROLLER\n\
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL\n\
             controller.quorum.bootstrap.servers=127.0.0.1:{controller}\n\
             offsets.topic.replication.factor=1\noffsets.topic.num.partitions=2\n\
             transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1\n\
             transaction.state.log.num.partitions=2\ngroup.initial.rebalance.delay.ms=0\n\
             broker.session.timeout.ms=4000\nbroker.heartbeat.interval.ms=500\n{settings}",
            data.display()
        );
        let mut broker = Self { process: None, port, folder };
        fs::write(broker.settings(), settings)?;

        let mut format = java("kafka.tools.StorageTool")?;
        format.args([
            "format",
            "--standalone",
            "--cluster-id",
            &format!("respool-tests-{port:07}A"),
            "--config",
        ]);
        let formatted = format.arg(broker.settings()).output()?;
        if !formatted.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&formatted.stderr).into_owned()));
        }
        broker.resume()?;
        Ok(broker)
    }

    fn settings(&self) -> PathBuf {
        self.folder.path().join("server.properties")
    }

    /// As `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Ends it at once, as a crash would.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            drop(process.stdin.take());
            process.wait().ok();
        }
    }

    /// Starts it on its data, and returns once it serves.
    pub fn resume(&mut self) -> io::Result<()> {
        let mut command = Command::new("sh");
        command.args(["-c", WATCHDOG, "sh", "java", "-Xmx1g"]).args(java_options()?);
        command
            .args(["-Dorg.slf4j.simpleLogger.logFile=System.out", "kafka.Kafka"])
            .arg(self.settings());
        let errors = File::create(self.folder.path().join("errors"))?;
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors).spawn()?;
        let log = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        self.process = Some(process);

        let (mut log, mut said) = (BufReader::new(log), String::new());
        while !said
            .trim_end()
            .lines()
            .next_back()
            .is_some_and(|line| line.contains("Kafka Server started"))
        {
            if log.read_line(&mut said)? == 0 {
                return Err(io::Error::other(format!("the broker has ended:\n{said}")));
            }
        }
        std::thread::spawn(move || io::copy(&mut log, &mut io::sink()));
        Ok(())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}
