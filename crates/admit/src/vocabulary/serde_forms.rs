//! How values are written with serde, where the derived form would not serve.

/// A limit or a cap, with `null` for none. Many readers of JSON would round `usize::MAX`.
pub(crate) mod bound {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::UNLIMITED;

    pub(crate) fn serialize<S: Serializer>(bound: &usize, to: S) -> Result<S::Ok, S::Error> {
        (*bound != UNLIMITED).then_some(bound).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
        Ok(Option::deserialize(from)?.unwrap_or(UNLIMITED))
    }
}

/// A key's own cap, where `null` already means that it has none.
pub(crate) mod own_bound {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::UNLIMITED;

    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Bound {
        Unlimited,
        #[serde(untagged)]
        Units(usize),
    }

    pub(crate) fn serialize<S: Serializer>(
        bound: &Option<usize>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        bound
            .map(|units| if units == UNLIMITED { Bound::Unlimited } else { Bound::Units(units) })
            .serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<usize>, D::Error> {
        Ok(Option::deserialize(from)?.map(|bound| match bound {
            Bound::Unlimited => UNLIMITED,
            Bound::Units(units) => units,
        }))
    }
}

/// A duration as a number of seconds, to the millisecond.
pub(crate) mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(crate) fn serialize<S: Serializer>(length: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(length.as_millis() as f64 / 1000.0)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?).map_err(D::Error::custom)
    }
}

/// The same, with `null` for none.
pub(crate) mod optional_seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Seconds(#[serde(with = "super::seconds")] Duration);

    pub(crate) fn serialize<S: Serializer>(
        length: &Option<Duration>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        length.map(Seconds).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(from)?.map(|Seconds(length)| length))
    }
}

/// A value as the text that it displays.
pub(crate) fn as_text<S: serde::Serializer>(
    value: &impl std::fmt::Display,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}
