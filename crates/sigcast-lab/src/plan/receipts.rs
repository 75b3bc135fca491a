//! A gated server under Poisson load: the batch paper's models, and the exact result. Times are in seconds.

/// The series converges more slowly the nearer hashing comes to taking all the time.
const MAX_TERMS: usize = 20_000_000;

#[derive(Clone, Copy)]
pub struct Server {
    pub sign: f64,
    /// The time to hash one request's document.
    pub hash: f64,
    /// The time to hash one node of the tree.
    pub node: f64,
    /// `None` for simple batching.
    pub degree: Option<u16>,
    /// The most requests in a batch.
    pub capacity: usize,
}

#[derive(Clone, Copy)]
pub struct Response {
    pub seconds: f64,
    pub batch: f64,
    pub idle_share: f64,
}

impl Server {
    /// A batch of B takes the first plus B times the second: the paper's equations 1 and 2.
    pub fn service(self) -> (f64, f64) {
        match self.degree.map(f64::from) {
            None => (self.sign, self.hash + self.node),
            Some(degree) => {
                let nodes = degree / (degree - 1.0) * self.node;
                (self.sign - nodes, self.hash + nodes)
            }
        }
    }

    /// The rate past which the queue grows without end, if batches have no limit: equation 3.
    pub fn paper_limit(self) -> f64 {
        self.service().1.recip()
    }

    pub fn limit(self) -> f64 {
        let (fixed, each) = self.service();
        (each + fixed / self.capacity as f64).recip()
    }

    pub fn unbatched(self) -> Self {
        Self { capacity: 1, node: 0.0, ..self }
    }

    /// The paper's approximation, which takes every batch to be of the mean size.
    pub fn semi_markov(self, rate: f64) -> Option<Response> {
        let (fixed, each) = self.service();
        let service = fixed / (1.0 - rate * each);
        let (whole, half) = ((-rate * service).exp(), (-rate * service / 2.0).exp());
        let idle_share = whole * half / (1.0 - whole + whole * half);
        let (seconds, batch) = (service * (1.5 - idle_share / 2.0), rate * service);
        (rate < self.paper_limit()).then_some(Response { seconds, batch, idle_share })
    }

    /// Exact for batches of one, which is M/D/1, and for batches without a limit. `None` if it is unstable.
    pub fn exact(self, rate: f64) -> Option<Response> {
        let (a, c) = self.service();
        if rate >= self.limit() {
            return None;
        }
        if self.capacity == 1 {
            let load = rate * (a + c);
            let seconds = (a + c) * (1.0 + load / (2.0 * (1.0 - load)));
            return Some(Response { seconds, batch: 1.0, idle_share: 1.0 - load });
        }
        let (load, q) = (rate * a, rate * c);
        // `gap` is 1 − z, which keeps its digits as z nears one.
        let (mut gap, mut product, mut sum) = (1.0, 1.0, 1.0);
        for _ in 0..MAX_TERMS {
            product *= (-load * gap).exp();
            gap = -f64::exp_m1(-q * gap);
            sum += product * gap;
            if gap < 1e-15 * (1.0 - q) || product < 1e-300 {
                break;
            }
        }
        let empty = product / sum;
        let batch = (load + empty) / (1.0 - q);
        let square = (load * load + 2.0 * load * q * batch + batch) / (1.0 - q * q);
        let seconds =
            (rate * (a * a + 2.0 * a * c * batch + c * c * square) / 2.0 + a * batch + c * square)
                / batch;
        Some(Response { seconds, batch, idle_share: empty / batch })
    }

    /// The fewest that share the load evenly, answer within `goal` on average, and have room for twice their mean batch.
    pub fn replicas(self, rate: f64, goal: f64) -> Option<u64> {
        let suffices = |replicas: u64| {
            self.exact(rate / replicas as f64).is_some_and(|response| {
                response.seconds <= goal
                    && (self.capacity == 1 || 2.0 * response.batch <= self.capacity as f64)
            })
        };
        let mut enough = (0..30).map(|power| 1 << power).find(|&replicas| suffices(replicas))?;
        let mut too_few = enough / 2;
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            if suffices(middle) { enough = middle } else { too_few = middle }
        }
        Some(enough)
    }
}
