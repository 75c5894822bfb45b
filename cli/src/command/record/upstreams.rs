//! Which upstream each vendor gets, from `--upstream` and the environment. The first row that fits decides.
//!
//! | The vendor | Its upstream |
//! | --- | --- |
//! | Is named, as in `--upstream openai=URL` | That URL |
//! | Is one that a plain `--upstream URL` is for; see [`Environment::served_by`] | That URL |
//! | Has a base URL in the environment | That URL |
//! | Has a key in the environment | The vendor's own API |
//! | Has neither | None: its requests are refused |

use rollbook_replay::http::{Upstream, Upstreams, Vendor};

use crate::command::client::vendors::{ANTHROPIC, OPENAI, VENDORS, VendorSetup};
use crate::failure::{Failure, Result};

/// What the command would work with if there were no proxy.
pub(in crate::command) struct Environment<'a> {
    pub(in crate::command) variable: &'a dyn Fn(&str) -> Option<String>,
}

/// The upstreams, and the vendors whose clients are to be pointed at the proxy.
pub(in crate::command) struct Choice {
    pub(in crate::command) upstreams: Upstreams,
    pub(in crate::command) redirected: Vec<&'static VendorSetup>,
}

impl Environment<'_> {
    pub(in crate::command) fn choose(&self, named: &[(Vendor, Upstream)], plain: Option<&Upstream>) -> Result<Choice> {
        let served = plain.map(|upstream| self.served_by(upstream)).unwrap_or_default();
        let mut choice = Choice { upstreams: Upstreams::default(), redirected: Vec::new() };
        for setup in VENDORS {
            let keys = setup.key_variables.iter().filter_map(|name| (self.variable)(name));
            keys.for_each(|key| choice.upstreams.add_key(setup.vendor, &key));
            let by_name = named.iter().rfind(|(vendor, _)| *vendor == setup.vendor).map(|(_, upstream)| upstream);
            let by_option = by_name.or(plain.filter(|_| served.contains(&setup.vendor)));
            let upstream = match by_option {
                Some(upstream) => upstream.clone(),
                None if self.is_set_up(setup) => self.own_upstream(setup)?,
                None => continue,
            };
            // Few gateways speak Google's API, so a client that was not set up for it is not sent to one.
            let is_a_guess = served.len() > 1 && by_name.is_none() && !self.is_set_up(setup);
            if setup.vendor != Vendor::Google || !is_a_guess {
                choice.redirected.push(setup);
            }
            choice.upstreams.set(setup.vendor, upstream);
        }
        Ok(choice)
    }

    /// The vendors that a plain `--upstream` is for.
    fn served_by(&self, upstream: &Upstream) -> Vec<Vendor> {
        let vendors = |holds: &dyn Fn(&VendorSetup) -> bool| -> Vec<_> {
            VENDORS.into_iter().filter(|setup| holds(setup)).map(|setup| setup.vendor).collect()
        };
        if let Some(vendor) = Vendor::of(upstream) {
            return vec![vendor];
        }
        let has_url = |setup: &VendorSetup| self.url(setup).is_some();
        let is_its_url = |setup: &VendorSetup| {
            self.url(setup).is_some_and(|(_, url)| url.parse().is_ok_and(|own: Upstream| own == *upstream))
        };
        let known = vendors(&is_its_url);
        if !known.is_empty() {
            return known;
        }
        // It is a gateway, but not for a vendor that has its own URL while it can be meant for another.
        let set_up = vendors(&|setup| self.is_set_up(setup));
        let is_meant_for_another =
            [&OPENAI, &ANTHROPIC].into_iter().any(|setup| self.is_set_up(setup) && !has_url(setup));
        vendors(&|setup| match setup.vendor {
            Vendor::Google => !self.is_set_up(setup) || set_up.len() == 1,
            _ => !(has_url(setup) && is_meant_for_another),
        })
    }

    /// The variable that gives the vendor a base URL, and its value.
    fn url(&self, setup: &VendorSetup) -> Option<(&'static str, String)> {
        setup.url_variables.iter().find_map(|name| Some((*name, (self.variable)(name)?)))
    }

    fn is_set_up(&self, setup: &VendorSetup) -> bool {
        setup.key_variables.iter().chain(setup.url_variables).any(|name| (self.variable)(name).is_some())
    }

    fn own_upstream(&self, setup: &VendorSetup) -> Result<Upstream> {
        match self.url(setup) {
            Some((name, url)) => url.parse::<Upstream>().map_err(|error| Failure::from(error).within(name)),
            None => Ok(setup.default_url.parse()?),
        }
    }
}

pub(super) fn cannot_tell(reason: &str) -> Failure {
    Failure::new(format!("cannot tell which provider the command uses: {reason}"))
        .hint(format!("give --upstream its base URL, such as {} or {}", OPENAI.default_url, ANTHROPIC.default_url))
}

/// The values of `--upstream`.
pub(super) struct Given {
    /// Those that name their vendor.
    pub(super) named: Vec<(Vendor, Upstream)>,
    pub(super) plain: Option<Upstream>,
}

impl Given {
    /// The one for an agent's provider that has the API of the vendor with this `id`.
    pub(super) fn for_vendor(&self, id: &str) -> Option<&Upstream> {
        let vendor = VENDORS.into_iter().find(|setup| setup.id == id)?.vendor;
        let named = self.named.iter().rfind(|(own, _)| *own == vendor).map(|(_, upstream)| upstream);
        // A vendor's own API is for that vendor alone.
        named.or(self.plain.as_ref().filter(|plain| Vendor::of(plain).is_none_or(|own| own == vendor)))
    }

    pub(super) fn parse(given: &[String]) -> Result<Self> {
        let mut named = Vec::new();
        let mut plain = None;
        for text in given {
            let Some((id, url)) = text.split_once('=').filter(|(id, _)| !id.contains([':', '/'])) else {
                let upstream: Upstream = text.parse()?;
                match Vendor::of(&upstream).filter(|_| given.len() > 1) {
                    Some(vendor) => named.push((vendor, upstream)),
                    None if plain.is_none() => plain = Some(upstream),
                    None => {
                        return Err(Failure::new("two upstreams do not say whose they are")
                            .hint("name each vendor, as in `--upstream openai=URL --upstream anthropic=URL`"));
                    }
                }
                continue;
            };
            let Some(setup) = VENDORS.into_iter().find(|setup| setup.id.eq_ignore_ascii_case(id)) else {
                let known = VENDORS.map(|setup| setup.id).join(", ");
                return Err(Failure::new(format!("--upstream names no vendor that is known: `{id}`"))
                    .hint(format!("use one of {known}")));
            };
            named.push((setup.vendor, url.parse()?));
        }
        Ok(Self { named, plain })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each vendor that is pointed at the proxy, with the host of its upstream.
    fn chosen(given: &[&str], set: &str) -> String {
        let variable = |name: &str| {
            let mut pairs = set.split(' ').map(|pair| pair.split_once('=').unwrap_or((pair, "key")));
            pairs.find(|(known, _)| *known == name).map(|(_, value)| value.to_owned())
        };
        let given: Vec<_> = given.iter().map(ToString::to_string).collect();
        let environment = Environment { variable: &variable };
        match Given::parse(&given).and_then(|given| environment.choose(&given.named, given.plain.as_ref())) {
            Ok(Choice { upstreams, redirected }) => {
                let pair =
                    |setup: &&VendorSetup| format!("{}={}", setup.id, upstreams.get(setup.vendor).unwrap().host());
                redirected.iter().map(pair).collect::<Vec<_>>().join(" ")
            }
            Err(failure) => failure.message().to_owned(),
        }
    }

    #[test]
    fn each_vendor_keeps_its_own_upstream_unless_another_was_named_for_it() {
        let keys = "OPENAI_API_KEY ANTHROPIC_API_KEY";
        let urls = "OPENAI_BASE_URL=http://o/v1 ANTHROPIC_BASE_URL=http://a";
        let cases: [(&[&str], _, _); 15] = [
            (&[], "OPENAI_API_KEY", "openai=api.openai.com"),
            (&[], "OPENAI_API_KEY OPENAI_API_BASE=http://o", "openai=o"),
            (&[], keys, "openai=api.openai.com anthropic=api.anthropic.com"),
            (&[], urls, "openai=o anthropic=a"),
            (&[], "GEMINI_API_KEY", "google=generativelanguage.googleapis.com"),
            (&[OPENAI.default_url], keys, "openai=api.openai.com anthropic=api.anthropic.com"),
            (&[OPENAI.default_url], "", "openai=api.openai.com"),
            (&["http://o"], urls, "openai=o anthropic=a"),
            (&["http://o"], "OPENAI_BASE_URL=http://o/v1/", "openai=o"),
            (&["http://u"], "OPENAI_API_KEY ANTHROPIC_BASE_URL=http://a", "openai=u anthropic=a"),
            (&["http://u"], keys, "openai=u anthropic=u"),
            (&["http://u"], urls, "openai=u anthropic=u"),
            (&["http://u"], "OPENAI_API_KEY GOOGLE_GEMINI_BASE_URL=http://g", "openai=u anthropic=u google=g"),
            (&["anthropic=http://u"], "OPENAI_BASE_URL=http://o", "openai=o anthropic=u"),
            (&["openai=http://u?key=1"], "", "openai=u"),
        ];
        for (given, set, expected) in cases {
            assert_eq!(chosen(given, set), expected, "{given:?} {set}");
        }
    }

    #[test]
    fn an_upstream_is_never_guessed() {
        assert_eq!(chosen(&[], ""), "");
        assert!(chosen(&["http://a", "http://b"], "").starts_with("two upstreams"));
        assert!(chosen(&["opnai=http://a"], "").contains("no vendor"));
    }
}
