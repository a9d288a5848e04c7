//! Which of Kafka's errors pass, and which last.

use std::sync::{Mutex, PoisonError};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use respool::kafka::driver::Fault;

pub(crate) fn of_code(code: Code, cause: String) -> Fault {
    match code {
        Code::MessageSizeTooLarge
        | Code::MessageBatchTooLarge
        | Code::InvalidRecord
        | Code::InvalidMessage
        | Code::InvalidTimestamp => Fault::RecordRefused(cause),
        Code::Authentication
        | Code::SaslAuthenticationFailed
        | Code::UnsupportedSASLMechanism
        | Code::SSL
        | Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed
        | Code::InvalidTopic
        | Code::InvalidGroupId
        | Code::InvalidPartitions
        | Code::InvalidReplicationFactor
        | Code::InvalidTransactionTimeout
        | Code::InvalidConfig
        | Code::InvalidArgument
        | Code::PolicyViolation
        | Code::BadCompression
        | Code::NotImplemented
        | Code::UnsupportedFeature
        | Code::UnsupportedVersion => Fault::Lasting(cause),
        _ => Fault::Passing(cause),
    }
}

pub(crate) fn of(error: KafkaError) -> Fault {
    match error {
        // Its own text quotes the value, and that may be a password.
        KafkaError::ClientConfig(_, _, name, _) => Fault::Lasting(format!(
            "librdkafka does not take the client property {name}, or not with that value"
        )),
        KafkaError::ClientCreation(cause) => Fault::Lasting(cause),
        KafkaError::Transaction(error) => of_code(error.code(), error.string()),
        other => of_code(other.rdkafka_error_code().unwrap_or(Code::Unknown), other.to_string()),
    }
}

/// What a client has said of its connections. A request that fails because of them only times out.
#[derive(Debug, Default)]
pub(crate) struct Troubles(Mutex<Option<Fault>>);

impl Troubles {
    pub(crate) fn take_latest(&self) -> Option<Fault> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl ClientContext for Troubles {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "librdkafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {reason}");
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        // That follows each of the others, and says less.
        if code != Code::AllBrokersDown {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(of_code(code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Troubles {}
