// The sensing page's campaign card: the device's tasks, the open campaigns, and its offer.
import { requestAsDevice } from "accounts";
import { createCard, createElement, createNote, replaceChildrenIfChanged } from "dom";
import { createTimeFormatter, parseUnixSeconds } from "format";
import { createField, createForm } from "forms";

const { formatDateTime } = createTimeFormatter(undefined); // The phone's own time zone.

function renderCampaign(name, { asks_for, categories }, startS, endS, terms) {
  const request =
    asks_for === "noise"
      ? "Measure noise"
      : `Check in at ${categories.length ? categories.join(", ") : "any places"}`;
  return createElement(
    "li",
    {},
    createElement(".row", {}, createElement("b", {}, name), createElement("span.tag", {}, terms)),
    createNote(
      `${request} in its area on the map, ${formatDateTime(startS)} to ${formatDateTime(endS)}.`,
    ),
  );
}

/**
 * Create the card, which is hidden while there is no task, campaign or offer.
 * @param {object} account
 * @param {() => void} onOfferSent
 * @returns {[HTMLElement, (membership: object) => void]} The card and its update function.
 */
export function createCampaignCard(account, onOfferSent) {
  const list = createElement("ol.campaign-list");
  const offerStatus = createElement("p", { role: "status" });
  const campaignSelect = createField("For", { name: "campaign", required: false }, "select");
  const sendOffer = async (fields) => {
    await requestAsDevice(account, "offers", "POST", { time: Date.now() / 1000, ...fields });
    onOfferSent();
  };
  const withdrawalForm = createForm(
    () => sendOffer({ price: null }),
    createElement(".row", {}, offerStatus, createElement("button.slim", {}, "Withdraw offer")),
  );
  const offerForm = createForm(
    ({ price, campaign }) => sendOffer({ price: Number(price), campaign: campaign || null }),
    createElement(
      ".fields",
      {},
      createField("Your price", { name: "price", type: "number", min: 0, step: "any" }),
      campaignSelect,
    ),
    createElement("button", {}, "Send offer"),
    createNote("The price is for a whole campaign. The operator chooses whom to hire, and pays."),
  );
  const card = createCard("Campaigns", list, withdrawalForm, offerForm);
  card.hidden = true;

  function showMembership({ tasks, campaigns, offer }) {
    card.hidden = !(tasks.length || campaigns.length || offer);
    offerForm.hidden = !campaigns.length;
    withdrawalForm.hidden = !offer;
    offerStatus.textContent =
      offer && `Your offer: ${offer.price} for ${offer.campaign ?? "any campaign"}.`;
    replaceChildrenIfChanged(
      list,
      tasks.map((task) =>
        renderCampaign(task.campaign, task, task.start, task.end, `Hired for ${task.price}`),
      ),
      campaigns.map((campaign) => {
        const [startS, endS] = [campaign.start, campaign.end].map(parseUnixSeconds);
        return renderCampaign(campaign.name, campaign, startS, endS, "Open");
      }),
    );
    replaceChildrenIfChanged(
      campaignSelect.control,
      campaigns.map(({ name }) => createElement("option", { value: name }, name)),
      createElement("option", { value: "" }, "Any campaign"),
    );
  }
  return [card, showMembership];
}
