// The sensing page's screens before measuring: invitation, consent, sign-in and notices.
import { createDeviceSignInForm, requestAsDevice } from "accounts";
import { requestJson } from "api";
import { createCard, createElement, createNote } from "dom";
import { createButton, createField, createForm, formatError, VERBATIM_INPUT } from "forms";

const NEW_INVITATION_ADVICE = "Ask the study's operator for a new one.";
const NOTICES_BY_STATUS = {
  404: ["Invitation not found", "Check the code, or scan it again."],
  409: ["Invitation already used", `Each invitation joins one phone. ${NEW_INVITATION_ADVICE}`],
  410: ["Invitation no longer valid", NEW_INVITATION_ADVICE],
  429: ["Too many attempts", ""],
};

/** Replace the page's content with one narrow card. */
export function showScreen(title, ...children) {
  const screen = createElement(".signin", { tabindex: -1 }, createCard(title, ...children));
  document.querySelector("main").replaceChildren(screen);
  screen.focus();
}

/** Show `message`, and a button for each entry of `actions`, which maps texts to handlers. */
export const showNotice = (title, message, actions = {}) =>
  showScreen(
    title,
    createElement("p", { role: "alert" }, message),
    Object.entries(actions).map(([text, handler], index) =>
      createButton(text, handler, index ? "" : "primary"),
    ),
  );

/** Show the consent text of `study`, and call `onAccept` with the body of the consent request. */
function showConsentScreen(title, study, buttonText, onAccept, ...children) {
  const submitConsent = async () => {
    try {
      await onAccept({ consent: true, consent_version: study.consent_version });
    } catch (error) {
      if (error.status !== 412) throw error;
      showNotice("The consent text has changed", "Read the new text before you agree.", {
        "Read it": () => location.reload(),
      });
    }
  };
  showScreen(
    title,
    createElement("p.consent-text", {}, study.consent_text),
    createForm(
      submitConsent,
      createElement(
        "label.checkbox",
        {},
        createElement("input", { type: "checkbox", required: true }),
        "I have read this and agree",
      ),
      createElement("button.primary", {}, buttonText),
    ),
    ...children,
  );
}

/** Ask the participant of `account` to accept the current consent text, then call `onAccepted`. */
export const showConsentRenewal = (study, account, onAccepted, dataControls) =>
  showConsentScreen(
    "Your consent is needed",
    study,
    "Continue",
    async (body) => {
      await requestAsDevice(account, "consent", "PUT", body);
      onAccepted();
    },
    dataControls,
  );

/** Check the invitation `code`, ask for consent, enroll, and call `onAccount` with the account. */
export async function showInvitation(study, code, onAccount) {
  const showFailure = (error) => {
    const [title, advice] = NOTICES_BY_STATUS[error.status] ?? ["Could not join", ""];
    const isTemporary = ![404, 409, 410].includes(error.status);
    showNotice(title, `${formatError(error)} ${advice}`, {
      ...(isTemporary && { "Try again": () => showInvitation(study, code, onAccount) }),
      "Enter another code": () => showCodeForm(study, onAccount),
    });
  };
  try {
    await requestJson("enrollments/check", { method: "POST", body: { code } });
  } catch (error) {
    return showFailure(error);
  }
  showConsentScreen("Join the study", study, "Join", async (consent) => {
    try {
      onAccount(await requestJson("enrollments", { method: "POST", body: { code, ...consent } }));
    } catch (error) {
      if (!(error.status in NOTICES_BY_STATUS)) throw error;
      showFailure(error);
    }
  });
}

/** Ask for an invitation's code, or for an existing account. */
export function showCodeForm(study, onAccount) {
  const showSignIn = () =>
    showScreen(
      "Sign in",
      createNote("Use the name and secret under “Your data” in the browser where you joined."),
      createDeviceSignInForm(null, onAccount),
      createButton("Back", () => showCodeForm(study, onAccount)),
    );
  showScreen(
    "Measure noise with this phone",
    createNote("Scan the QR code on your invitation, or enter its code."),
    createForm(
      ({ code }) => showInvitation(study, code, onAccount),
      createField("Invitation code", { name: "code", autocomplete: "off", ...VERBATIM_INPUT }),
      createElement("button.primary", {}, "Continue"),
    ),
    createButton("I have already joined", showSignIn),
  );
}
