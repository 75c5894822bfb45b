//! A span's attributes.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};

#[derive(Default)]
pub(super) struct Attributes(pub(super) Vec<KeyValue>);

impl Attributes {
    pub(super) fn add(&mut self, key: &str, value: Value) {
        self.0.push(KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() });
    }

    /// Adds `text`, unless it is empty.
    pub(super) fn text(&mut self, key: &str, text: impl ToString) {
        let text = text.to_string();
        if !text.is_empty() {
            self.add(key, Value::StringValue(text));
        }
    }

    pub(super) fn number(&mut self, key: &str, number: impl TryInto<i64>) {
        self.add(key, Value::IntValue(number.try_into().unwrap_or(i64::MAX)));
    }
}
