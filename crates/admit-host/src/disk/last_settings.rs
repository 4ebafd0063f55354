//! The settings that a handle last read.

use std::sync::{Arc, Mutex};

use admit::scope::Settings;

/// Their text, and what it says. A thousand keys take far longer to parse than to compare.
#[derive(Debug, Default)]
pub(super) struct LastSettings(Mutex<Option<(String, Arc<Settings>)>>);

impl LastSettings {
    /// As [`Settings::decode`].
    pub(super) fn decode(&self, text: &str) -> Option<Arc<Settings>> {
        let decode = || Settings::decode(text).map(Arc::new);
        // It never waits, since in a child of `fork` the mutex may have no owner left.
        let Ok(mut last) = self.0.try_lock() else { return decode() };
        if last.as_ref().is_none_or(|(known, _)| known != text) {
            *last = decode().map(|settings| (text.into(), settings));
        }
        last.as_ref().map(|(_, settings)| Arc::clone(settings))
    }
}
