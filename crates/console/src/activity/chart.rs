//! Hourly totals as bars.

use chrono::DateTime;
use serde::Serialize;
use store::{Filter, HOUR, Store, StoreError, Traffic};

/// Of the drawing; the template has the same figure.
const HEIGHT: i64 = 100;

#[derive(Serialize)]
pub struct Series {
    pub period_seconds: i64,
    /// Records that are not counted yet.
    pub behind: u64,
    pub periods: Vec<Period>,
    #[serde(skip)]
    total: Traffic,
}

#[derive(Serialize)]
pub struct Period {
    pub start: i64,
    pub calls: i64,
    pub refused: i64,
    pub held: i64,
    pub mean_latency_us: i64,
    pub max_latency_us: i64,
}

pub struct Chart {
    pub title: &'static str,
    pub tone: &'static str,
    pub total: String,
    pub peak: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub height: i64,
    pub label: String,
}

impl Series {
    pub async fn of(
        store: &Store,
        filter: Filter,
        days: i64,
        now: i64,
    ) -> Result<Self, StoreError> {
        let behind = store.roll_up().await?;
        let length = HOUR
            * if days == 1 {
                1
            } else if days <= 7 {
                6
            } else {
                24
            };
        let count = days * 24 * HOUR / length;
        let first = (now / length + 1 - count) * length;
        let hours = store.traffic(filter, first).await?;
        let mut total = Traffic::default();
        let period = |start: i64| {
            let mut sum = Traffic::default();
            hours.range(start..start + length).for_each(|(_, traffic)| sum.add(traffic));
            total.add(&sum);
            let Traffic { calls, refused, held, slowest_us, .. } = sum;
            Period {
                start,
                calls,
                refused,
                held,
                mean_latency_us: sum.mean_us(),
                max_latency_us: slowest_us,
            }
        };
        let periods = (0..count).map(|index| first + index * length).map(period).collect();
        Ok(Self { period_seconds: length, behind, periods, total })
    }

    pub fn charts(&self) -> [Chart; 4] {
        let (total, number) = (&self.total, |count: i64| count.to_string());
        [
            self.chart("Calls", "info", total.calls, |period| period.calls, number),
            self.chart("Refusals", "bad", total.refused, |period| period.refused, number),
            self.chart("Holds", "warn", total.held, |period| period.held, number),
            self.chart(
                "Mean latency",
                "good",
                total.mean_us(),
                |period| period.mean_latency_us,
                duration,
            ),
        ]
    }

    fn chart(
        &self,
        title: &'static str,
        tone: &'static str,
        total: i64,
        value: fn(&Period) -> i64,
        words: fn(i64) -> String,
    ) -> Chart {
        let peak = self.periods.iter().map(value).max().unwrap_or_default();
        let bar = |period| Bar {
            // The smallest amount still shows.
            height: (value(period).saturating_mul(HEIGHT) / peak.max(1))
                .max(3 * value(period).signum()),
            label: format!("{}: {}", period.label(), words(value(period))),
        };
        Chart {
            title,
            tone,
            total: words(total),
            peak: words(peak),
            bars: self.periods.iter().map(bar).collect(),
        }
    }
}

impl Period {
    pub fn label(&self) -> String {
        DateTime::from_timestamp(self.start, 0)
            .unwrap_or_default()
            .format("%b %-d, %H:%M")
            .to_string()
    }

    pub fn latencies(&self) -> [String; 2] {
        [self.mean_latency_us, self.max_latency_us].map(duration)
    }
}

pub fn duration(micros: i64) -> String {
    match micros {
        ..=0 => "–".into(),
        1..1000 => format!("{micros} µs"),
        1000..1_000_000 => format!("{:.1} ms", micros as f64 / 1e3),
        _ => format!("{:.1} s", micros as f64 / 1e6),
    }
}
