//! Tells the ranks that have yet to start whether their session is recording.
//!
//! It is a file, with the session's name, that the recorder around the launcher keeps for as long as it records.

use crate::summary::say;
use std::fs;
use std::path::PathBuf;

pub struct Beacon {
    pub path: PathBuf,
    pub session: String,
}

impl Beacon {
    pub fn is_on(&self) -> bool {
        fs::read(&self.path).is_ok_and(|name| name == self.session.as_bytes())
    }

    pub fn switch(&self, is_on: bool) {
        if !is_on {
            let _ = fs::remove_file(&self.path);
        } else if !self.is_on()
            && let Err(error) = fs::write(&self.path, &self.session)
        {
            let path = self.path.display();
            say(&format!("omnitrace: ranks that start later will be paused, as {path} cannot be written: {error}\n"));
        }
    }
}
