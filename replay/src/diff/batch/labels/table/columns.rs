//! Which column of a table has the names, and which the verdicts. The header decides; a real choice is never guessed.

use super::Record;
use crate::diff::batch::labels::words;

pub(super) struct Columns {
    pub(super) name: usize,
    pub(super) verdict: usize,
}

struct Table<'a> {
    header: Option<&'a Record>,
    body: &'a [&'a Record],
    width: usize,
}

impl Columns {
    pub(super) fn choose(header: Option<&Record>, body: &[&Record]) -> Result<Self, String> {
        let width = body.iter().copied().chain(header).map(|record| record.cells.len()).max().unwrap_or(0);
        let table = Table { header, body, width };
        let name = table.name_column();
        Ok(Self { name, verdict: table.verdict_column(name)? })
    }
}

impl Table<'_> {
    fn heading(&self, column: usize) -> &str {
        self.header.map_or("", |header| header.cell(column))
    }

    fn describe(&self, column: usize) -> String {
        match self.heading(column) {
            "" => format!("column {}", column + 1),
            heading => format!("`{heading}`"),
        }
    }

    fn verdicts_in(&self, column: usize) -> usize {
        self.body.iter().filter(|record| words::verdict(record.cell(column)).is_some()).count()
    }

    fn has_mostly_verdicts(&self, column: usize) -> bool {
        2 * self.verdicts_in(column) > self.body.len()
    }

    fn is_numeric(&self, column: usize) -> bool {
        self.body.iter().all(|record| record.cell(column).replace(',', ".").parse::<f64>().is_ok())
    }

    /// Whether `column` numbers the rows. Numbers that stand just before the verdicts are names.
    fn is_index(&self, column: usize) -> bool {
        let is_unheaded = self.header.is_some() && self.heading(0).is_empty();
        column == 0
            && self.width > 2
            && words::verdict_rank(self.heading(0)).is_none()
            && self.is_numeric(0)
            && (!self.has_mostly_verdicts(1) || (is_unheaded && !self.has_mostly_verdicts(2)))
    }

    fn name_column(&self) -> usize {
        let headed = (0..self.width).filter_map(|column| Some((words::name_rank(self.heading(column))?, column)));
        // A column of numbers under `id` or `run` gives way to one of words.
        let best = headed.min_by_key(|(rank, column)| (self.is_numeric(*column), *rank)).map(|(_, column)| column);
        let could_name = |column: &usize| {
            let is_blank = self.body.iter().all(|record| record.cell(*column).is_empty());
            let is_verdict = self.has_mostly_verdicts(*column) || words::verdict_rank(self.heading(*column)).is_some();
            !is_blank && !self.is_index(*column) && !is_verdict
        };
        best.or_else(|| (0..self.width).find(could_name)).unwrap_or(0)
    }

    fn verdict_column(&self, name: usize) -> Result<usize, String> {
        let others = || (0..self.width).filter(move |column| *column != name && !self.is_index(*column));
        let mut headed: Vec<_> = others().filter(|it| words::verdict_rank(self.heading(*it)).is_some()).collect();
        headed.sort_by_key(|column| (self.verdicts_in(*column) == 0, words::verdict_rank(self.heading(*column))));
        if let Some((first, rest)) = headed.split_first() {
            return self.unless_contradicted(*first, rest);
        }
        let candidates: Vec<_> = others().filter(|column| self.has_mostly_verdicts(*column)).collect();
        let fullest = || others().rev().max_by_key(|column| self.verdicts_in(*column));
        let column = candidates.first().copied().or_else(fullest).unwrap_or(name + 1);
        let fix = "put `passed` above the column that says whether a run passed";
        if let Some(header) = self.header.filter(|header| words::is_failure_heading(header.cell(column))) {
            let heading = self.describe(column);
            return Err(format!("line {}: under {heading}, true would mean that a run failed; {fix}", header.line));
        }
        // Zeros and ones among other columns may as well count retries.
        let stands_as_usual = self.header.is_none() && column == name + 1;
        if self.is_numeric(column) && others().count() > 1 && !stands_as_usual {
            return Err(format!("nothing says that the numbers in {} are verdicts; {fix}", self.describe(column)));
        }
        // So may yes and no say whether a run was reviewed.
        let says_pass_or_fail =
            |it: &&Record| ["pass", "fail"].iter().any(|word| it.cell(column).to_lowercase().starts_with(word));
        if self.header.is_some()
            && column != name + 1
            && others().count() > 1
            && !self.body.iter().any(says_pass_or_fail)
        {
            return Err(format!("nothing says that {} has the verdicts; {fix}", self.describe(column)));
        }
        self.unless_contradicted(column, &candidates)
    }

    /// `column`, unless one of `rivals` gives some row the other verdict.
    fn unless_contradicted(&self, column: usize, rivals: &[usize]) -> Result<usize, String> {
        for record in self.body {
            let verdict = |column: usize| words::verdict(record.cell(column));
            if let Some(rival) =
                rivals.iter().find(|it| verdict(**it).zip(verdict(column)).is_some_and(|(a, b)| a != b))
            {
                return Err(format!(
                    "line {}: {} and {} could each be the verdict, and they differ; head the right one `passed`, and \
                     rename or remove the other",
                    record.line,
                    self.describe(column),
                    self.describe(*rival)
                ));
            }
        }
        Ok(column)
    }
}
