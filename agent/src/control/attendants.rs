//! A thread for each client of a socket, so that a slow one holds up nothing.

use std::io;
use std::sync::Arc;
use std::thread;

const MAX_CLIENTS: usize = 16;

/// Each thread holds a clone, so the count of references is the count of clients.
#[derive(Default)]
pub struct Attendants(Arc<()>);

impl Attendants {
    /// Takes the clients that a listener has waiting. `refuse` gets those beyond the limit, and must not block.
    pub fn attend<S: Send + 'static>(
        &self,
        name: &str,
        waiting: impl Iterator<Item = io::Result<S>>,
        serve: impl Fn(&S) -> io::Result<()> + Clone + Send + 'static,
        refuse: impl Fn(&S) -> io::Result<()>,
    ) {
        for stream in waiting.map_while(Result::ok).take(MAX_CLIENTS) {
            if Arc::strong_count(&self.0) > MAX_CLIENTS {
                let _ = refuse(&stream);
                continue;
            }
            let (serve, counted) = (serve.clone(), self.0.clone());
            let _ = thread::Builder::new().name(name.to_owned()).spawn(move || (serve(&stream), drop(counted)));
        }
    }
}
