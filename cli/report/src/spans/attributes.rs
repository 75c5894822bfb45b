//! A span's attributes.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};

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

    /// Adds a list of the one `text`, if there is one.
    pub(super) fn texts(&mut self, key: &str, text: Option<&str>) {
        if let Some(text) = text {
            let values = vec![AnyValue { value: Some(Value::StringValue(text.into())) }];
            self.add(key, Value::ArrayValue(ArrayValue { values }));
        }
    }

    pub(super) fn number(&mut self, key: &str, number: impl TryInto<i64>) {
        self.add(key, Value::IntValue(number.try_into().unwrap_or(i64::MAX)));
    }
}
