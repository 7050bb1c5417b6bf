// The operator's invitations: creating them, printing their QR codes, and revoking them.
import { requestAsOperator } from "accounts";
import { buildDevicePath } from "api";
import {
  createCard,
  createElement,
  createNote,
  createStats,
  createTable,
  replaceChildrenIfChanged,
} from "dom";
import { capitalize, formatCount, parseUnixSeconds } from "format";
import { createButton, createField, createForm } from "forms";

const MAX_LISTED_COUNT = 500;
const STATES = ["open", "used", "expired", "revoked"];

// Codes cannot be fetched again, so they are kept while the operator moves between views.
let printableInvitations = [];

/** Forget the codes, when the operator signs out. */
export function clearPrintableInvitations() {
  printableInvitations = [];
}

/** Create the invitations section in `parent`, and return its update function. */
export function createInvitationsView(parent, { showMessage, formatter }) {
  const [list, sheet] = [createElement(".stack"), createElement(".invitation-sheet")];
  const addressWarning = createElement(
    "p.callout.personal",
    { role: "alert" },
    "Phones cannot measure at this address, because it is not HTTPS. Open this page at the study's https:// address, or set web.public_url, then create the invitations again.",
  );
  const sheetCard = createElement(
    "section.card.printable",
    { hidden: true },
    createElement(
      ".row",
      {},
      createElement("h2", {}, "New invitations"),
      createButton("Print", () => print(), "primary"),
    ),
    createNote("Print them or copy their links before you reload: the codes are not stored."),
    addressWarning,
    sheet,
  );

  const renderInvitation = ({ code, url, device, expires, qr_code }) =>
    createElement(
      ".invitation",
      {},
      createElement("b", {}, "Scan to measure noise"),
      createElement("img", { src: qr_code, alt: `QR code for ${device}` }),
      createElement("a", { href: url, target: "_blank" }, url.split("#")[0]),
      createElement("code", {}, code),
      createElement(
        "small",
        {},
        `${device}. Joins one phone, until ${formatter.formatLongDate(parseUnixSeconds(expires))}.`,
      ),
    );

  async function revokeInvitation(device) {
    try {
      await requestAsOperator(buildDevicePath(device, "revoke"), "POST");
      await updateView();
    } catch (error) {
      showMessage(`That failed: ${error.message}.`);
    }
  }

  async function updateView() {
    const invitations = await requestAsOperator("invitations");
    const byState = Object.groupBy(invitations, ({ state }) => state);
    const openDevices = new Set(byState.open?.map(({ device }) => device));
    const printable = printableInvitations.filter(({ device }) => openDevices.has(device));
    sheetCard.hidden = !printable.length;
    addressWarning.hidden = printable.every(({ url }) => url.startsWith("https:"));
    replaceChildrenIfChanged(sheet, printable.map(renderInvitation));
    const counts = STATES.map((state) => [
      capitalize(state),
      formatCount(byState[state]?.length ?? 0),
    ]);
    const columns = {
      Device: ({ device }) => device,
      State: ({ device, state }) =>
        state === "open"
          ? createButton("Revoke", () => revokeInvitation(device), "slim.danger", {
              "aria-label": `Revoke ${device}`,
              "data-key": device,
            })
          : state,
      Expires: ({ expires }) => formatter.formatDateTime(parseUnixSeconds(expires)),
    };
    replaceChildrenIfChanged(
      list,
      createStats(Object.fromEntries(counts)),
      createCard(
        "All invitations",
        createTable(invitations.slice(0, MAX_LISTED_COUNT), columns, "There is no invitation yet."),
        invitations.length > MAX_LISTED_COUNT && createNote(`The newest ${MAX_LISTED_COUNT}.`),
      ),
    );
  }

  const form = createForm(
    async (values) => {
      printableInvitations.unshift(...(await requestAsOperator("invitations", "POST", values)));
      await updateView();
    },
    createElement(
      ".fields",
      {},
      createField("Volunteers", { name: "count", type: "number", min: 1, max: 500, value: 6 }),
      createField("Days valid", {
        name: "valid_days",
        type: "number",
        min: 1,
        max: 400,
        value: 14,
      }),
      createElement("button.primary", {}, "Create invitations"),
    ),
  );
  parent.replaceChildren(
    createCard(
      "Invite volunteers",
      createNote("Each invitation has a QR code that joins one phone, with nothing to install."),
      form,
    ),
    sheetCard,
    list,
  );
  return updateView;
}
