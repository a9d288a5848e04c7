//! What a replacement inherits.

use respool::StreamConfig;

use super::fixture::{HOUR, Scene};
use crate::support::produce;

fn particular() -> StreamConfig {
    let config = StreamConfig::default().retention(HOUR * 720).retention_bytes(1 << 30);
    config.idempotency_window(HOUR).undo_window(HOUR * 2).max_message_bytes(32 << 20)
}

#[tokio::test]
async fn settings_that_nobody_chose_are_inherited() {
    let scene = Scene::with(particular(), StreamConfig::default().shares(16)).await;
    let status = scene.cutover.open("orders-v2").await.unwrap();
    assert_eq!((status.old_config, status.new_config), (particular(), particular().shares(16)));
    assert_eq!(scene.new.config().await.unwrap(), particular().shares(16));
}

#[tokio::test]
async fn a_choice_stands_even_if_it_is_the_default() {
    let scene = Scene::with(particular(), StreamConfig::default().retention(None)).await;
    scene.new.configure(|config| config.retention_bytes(None).undo_window(HOUR)).await.unwrap();
    scene.open().await;
    let expected = particular().retention(None).retention_bytes(None).undo_window(HOUR);
    assert_eq!(scene.new.config().await.unwrap(), expected);
}

#[tokio::test]
async fn a_stream_with_older_messages_of_its_own_keeps_its_retention() {
    let scene = Scene::with(particular(), StreamConfig::default()).await;
    produce(&scene.new, [1]).await;
    produce(&scene.old, [2]).await;
    let status = scene.cutover.open("orders-v2").unpaired().await.unwrap();
    assert_eq!(status.new_config, particular().retention(None).retention_bytes(None));
}
