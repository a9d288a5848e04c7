//! Payloads in Protobuf, with prost.

use respool::{Client, CodecError, Decode, Encode, Position};

#[derive(Clone, PartialEq, prost::Message)]
struct Order {
    #[prost(uint64, tag = "1")]
    cents: u64,
}

impl Encode for Order {
    fn encode_payload(&self, out: &mut Vec<u8>) -> Result<(), CodecError> {
        Ok(prost::Message::encode(self, out)?)
    }
}

impl Decode for Order {
    fn decode_payload(bytes: &[u8]) -> Result<Self, CodecError> {
        Ok(prost::Message::decode(bytes)?)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = respool_embedded::Server::temporary()?;
    let orders = Client::connect(&server.url()).await?.stream::<Order>("orders");
    orders.register(Default::default()).await?;
    orders.produce(&Order { cents: 4200 }).await?;

    let first = orders.read(Position::Earliest).await?.next().await?;
    assert_eq!(first.map(|order| order.cents), Some(4200));
    Ok(())
}
