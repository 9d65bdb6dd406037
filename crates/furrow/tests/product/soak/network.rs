//! The network between an executor and its server, as a proxy that can fail.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Working,
    /// A connection is closed as soon as either side sends something, which is lost.
    Cut,
    /// Nothing arrives until the network works again.
    Stalled,
    Slow,
}

pub struct Network {
    pub url: String,
    condition: Arc<Mutex<Condition>>,
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, condition: &Mutex<Condition>) {
    let (mut buffer, now) = ([0; 16 << 10], || *condition.lock().unwrap());
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        while now() == Condition::Stalled {
            thread::sleep(Duration::from_millis(50));
        }
        if now() == Condition::Slow {
            thread::sleep(Duration::from_millis(400));
        }
        if now() == Condition::Cut || to.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}

impl Network {
    pub fn to(server: &str) -> Self {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_owned());
        let condition = Arc::new(Mutex::new(Condition::Working));
        let network = Self { url: format!("http://{}", listener.local_addr().unwrap()), condition: condition.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let (Ok(far), condition) = (TcpStream::connect(&server), condition.clone()) else { continue };
                _ = (near.set_nodelay(true), far.set_nodelay(true));
                thread::spawn(move || {
                    thread::scope(|scope| {
                        scope.spawn(|| carry(&near, &far, &condition));
                        carry(&far, &near, &condition);
                    })
                });
            }
        });
        network
    }

    pub fn set(&self, condition: Condition) {
        *self.condition.lock().unwrap() = condition;
    }
}
