//! A page of Prometheus metrics. Each scrape makes one from the figures of that moment, so there is no registry.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub type Labels<'a> = Vec<(&'static str, &'a str)>;

#[derive(Default)]
pub struct Page(Vec<MetricFamily>);

impl Page {
    /// A name that ends in `_total` is a counter, and any other a gauge.
    pub fn family<'a>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels<'a>, f64)>) {
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE });
        family.set_metric(samples.into_iter().map(metric).collect());
        // The encoder refuses a family that has no samples.
        self.0.extend(Some(family).filter(|family| !family.get_metric().is_empty()));
    }

    pub fn single(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, help, [(Vec::new(), value)]);
    }

    pub fn text(&self) -> String {
        TextEncoder.encode_to_string(&self.0).unwrap_or_default()
    }
}

/// It is both a counter and a gauge, and the encoder takes the one that its family names.
fn metric((labels, value): (Labels, f64)) -> Metric {
    let label = |(name, value): (&str, &str)| {
        let mut label = LabelPair::default();
        label.set_name(name.to_owned());
        label.set_value(value.to_owned());
        label
    };
    let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    let mut metric = Metric::from_label(labels.into_iter().map(label).collect());
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}
