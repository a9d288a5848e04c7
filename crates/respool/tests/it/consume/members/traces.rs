//! A trace context in a message's headers reaches its handler's span.

use std::sync::{Arc, Mutex};

use opentelemetry::trace::{SpanId, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, info_span};
use tracing_subscriber::layer::SubscriberExt;

use super::*;

const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

#[derive(Debug, Clone, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

impl Exported {
    /// Collects the spans of this thread. With only one dispatcher, `tracing` would let another
    /// test's thread turn them off.
    fn subscribe(&self) -> (DefaultGuard, Dispatch) {
        let second = Dispatch::new(NoSubscriber::new());
        let provider = SdkTracerProvider::builder().with_simple_exporter(self.clone()).build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        (tracing::subscriber::set_default(tracing_subscriber::registry().with(layer)), second)
    }

    fn named<const N: usize>(&self, name: &str) -> [SpanData; N] {
        let all = self.0.lock().unwrap();
        let spans: Vec<_> = all.iter().filter(|span| span.name == name).cloned().collect();
        spans.try_into().unwrap()
    }
}

fn field(span: &SpanData, name: &str) -> Option<String> {
    let found = span.attributes.iter().find(|pair| pair.key.as_str() == name);
    found.map(|pair| pair.value.to_string())
}

/// A message from a span, one from another language, and one with a broken header.
async fn three_messages() -> (Db, Group<u64>) {
    let (db, orders, group) = backlog(0, quick()).await;
    info_span!("checkout").in_scope(|| orders.produce(&1).traced()).await.unwrap();
    orders.produce(&2).header("traceparent", PARENT).header("tracestate", "a=b").await.unwrap();
    orders.produce(&3).traced().header("traceparent", "\x1b[2J").await.unwrap();
    (db, group)
}

#[tokio::test]
async fn a_handler_runs_in_a_child_of_its_producers_span() {
    let exported = Exported::default();
    let _subscribed = exported.subscribe();
    let (_db, group) = three_messages().await;
    let member = group.consume(async |_| {
        tokio::task::yield_now().await;
        drop(info_span!("work"));
        Ok(())
    });
    soon(member.until_idle()).await.unwrap();

    let ([checkout], [work, _, _]) = (exported.named("checkout"), exported.named("work"));
    let [own, foreign, broken] = exported.named("handle");
    assert_eq!(own.parent_span_id, checkout.span_context.span_id());
    assert_eq!(work.parent_span_id, own.span_context.span_id());
    assert_eq!(work.span_context.trace_id(), checkout.span_context.trace_id());

    assert!(PARENT.contains(&format!(
        "{}-{}",
        foreign.span_context.trace_id(),
        foreign.parent_span_id
    )));
    assert_eq!(foreign.span_context.trace_state().header(), "a=b");
    let fields = ["stream", "group", "id", "attempt", "traceparent"]
        .map(|name| field(&foreign, name).unwrap());
    assert_eq!(fields, ["orders", "indexer", "2", "1", PARENT]);
    assert_eq!((broken.parent_span_id, field(&broken, "traceparent")), (SpanId::INVALID, None));
}

#[tokio::test]
async fn the_span_of_a_batch_links_to_its_producers() {
    let exported = Exported::default();
    let _subscribed = exported.subscribe();
    let (_db, group) = three_messages().await;
    soon(group.consume_batches(10, async |_| Ok(())).until_idle()).await.unwrap();

    let ([checkout], [batch]) = (exported.named("checkout"), exported.named("handle_batch"));
    let causes: Vec<_> = batch.links.iter().map(|link| link.span_context.span_id()).collect();
    assert_eq!(causes, [checkout.span_context.span_id(), SpanId::from(0x00f0_67aa_0ba9_02b7)]);
    assert_eq!(field(&batch, "messages").unwrap(), "3");
}
