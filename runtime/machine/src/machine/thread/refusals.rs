//! What a thread changes when its provider refuses a request for a reason that it knows.
//!
//! A refused request is never repeated as it was. What was refused would be in every later request too, so it is
//! changed for the rest of the session, and the user is told.
//!
//! | The provider refuses | The thread |
//! | --- | --- |
//! | The size of the body, or the number of images | leaves out the older half of the images and tries again. With no image left, it compacts |
//! | Reasoning that it wrote, as after a change of key or model | leaves the reasoning out, and tries again |
//! | The form of the thinking settings or of the output limit | takes the other form, and tries again |
//! | A message without a signature or without reasoning | adds a placeholder, and tries again |
//! | An image | leaves it out of later requests. The turn fails |

use rollbook_core::build;
use rollbook_core::event::Event;
use rollbook_core::wire::{Objection, Wire, effort_as_budget, effort_as_word};

use super::Thread;
use crate::machine::retry::Attempts;
use crate::{Behaviour, Settings};

/// A provider that refuses each form in turn must not be asked for ever.
const MAX_FORM_CHANGES: u32 = 2;

impl Thread {
    /// Changes what the provider objected to, if an attempt has just been refused. True if a new attempt is due.
    pub(super) fn answer_objection(&mut self) -> bool {
        let applies = self.setup().is_some_and(|setup| setup.behaviour >= Behaviour::V2);
        let Some(objection) = self.attempts.failure().filter(|_| applies).and_then(Objection::of) else { return false };
        let is_changed = match objection {
            Objection::BodySize => self.conversation.halve_images(),
            Objection::Image => {
                self.conversation.withdraw_images();
                false
            }
            Objection::Reasoning => {
                let is_changed = self.conversation.disown_output();
                self.warning =
                    is_changed.then(|| "the provider refused its earlier reasoning, which is left out".into());
                is_changed
            }
            _ => self.change_form(objection),
        };
        if is_changed {
            self.attempts = Attempts::default();
        }
        is_changed
    }

    fn change_form(&mut self, objection: Objection) -> bool {
        let Some(config) = self.config.as_mut().filter(|it| it.form_changes < MAX_FORM_CHANGES) else { return false };
        let Some(setting) = take_other_form(&mut config.setup.settings, objection) else { return false };
        config.form_changes += 1;
        config.envelope = config.setup.envelope(&self.session, false);
        self.conversation.configure(&config.setup);
        self.warning = Some(format!("the provider refused the form of the request, so {setting} is used"));
        true
    }

    /// The event that tells the user of a change to requests, if one is due.
    pub(super) fn warning_event(&self) -> Option<Event> {
        let message = self.warning.clone().or_else(|| {
            let count = Some(self.conversation.unreported_images).filter(|count| *count > 0)?;
            let images = if count == 1 { "1 image is".into() } else { format!("{count} images are") };
            Some(format!("{images} left out of further requests, which the provider would refuse otherwise"))
        })?;
        Some(build!(Event::Warned { thread: Some(self.id), approval: None, message }))
    }

    /// Takes any warning about this thread. Those of the driver change nothing.
    pub(in crate::machine) fn warned(&mut self, event: &Event) {
        if self.warning_event().as_ref() == Some(event) && self.warning.take().is_none() {
            self.conversation.unreported_images = 0;
        }
    }
}

/// Changes the setting that `objection` is about, and returns it as it would be written. `None` if nothing changed.
fn take_other_form(settings: &mut Settings, objection: Objection) -> Option<String> {
    let switch = match objection {
        Objection::MaxTokens => Some(("use_max_completion_tokens", &mut settings.use_max_completion_tokens)),
        Objection::MissingSignature => Some(("needs_thought_signatures", &mut settings.needs_thought_signatures)),
        Objection::MissingReasoning => Some(("needs_reasoning_content", &mut settings.needs_reasoning_content)),
        _ => None,
    };
    if let Some((key, is_on)) = switch {
        let was_on = std::mem::replace(is_on, true);
        return (settings.wire_api == Wire::Chat && !was_on).then(|| format!("{key} = true"));
    }
    let effort = settings.model_reasoning_effort.as_mut().filter(|_| settings.wire_api == Wire::Messages)?;
    let other = match objection {
        Objection::ThinkingEffort => effort_as_budget(effort).to_string(),
        Objection::ThinkingBudget => effort_as_word(effort).to_owned(),
        _ => "low".to_owned(),
    };
    (std::mem::replace(effort, other.clone()) != other).then(|| format!("model_reasoning_effort = {other:?}"))
}
