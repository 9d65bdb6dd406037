//! Pagination of lists.

#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub number: i64,
    pub size: i64,
}

impl Page {
    pub const ALL: Self = Self { number: 1, size: i32::MAX as i64 };

    /// Out-of-range values are brought into range, as HCP Terraform's clients expect.
    pub fn new(number: Option<i64>, size: Option<i64>) -> Self {
        let size = size.filter(|&size| size > 0).unwrap_or(20).min(100);
        Self { number: number.unwrap_or(1).clamp(1, i32::MAX.into()), size }
    }

    pub fn offset(self) -> i64 {
        (self.number - 1) * self.size
    }

    pub fn range(self) -> std::ops::Range<usize> {
        self.offset() as usize..(self.offset() + self.size) as usize
    }

    /// Returns this page of a list that is already in memory.
    pub fn cut<T>(self, all: Vec<T>) -> Paged<T> {
        let total = all.len() as i64;
        Paged {
            items: all.into_iter().skip(self.offset() as usize).take(self.size as usize).collect(),
            page: self,
            total,
        }
    }
}

pub struct Paged<T> {
    pub items: Vec<T>,
    pub page: Page,
    pub total: i64,
}

impl<T> Paged<T> {
    pub fn pages(&self) -> i64 {
        ((self.total + self.page.size - 1) / self.page.size).max(1)
    }

    pub fn previous(&self) -> Option<i64> {
        (self.page.number > 1).then(|| self.page.number - 1)
    }

    pub fn next(&self) -> Option<i64> {
        (self.page.number < self.pages()).then(|| self.page.number + 1)
    }
}
