// Chooses the user that the service token acts for.

import { get } from "./api.js";
import { h } from "./dom.js";

export const recentUsers = async () => (await get("inspector/users")).items;

export const appsOf = async (user) => (await get("v1/apps", { user })).items;

/** Any id can be typed. The newest sessions' users are offered. */
export function userField(users, value, placeholder) {
  const input = h("input.user", { list: "users", value, placeholder, "aria-label": "User" });
  const options = users.map((user) => h("option", { value: user }));
  // An input drops line ends, which an id may hold.
  const shown = input.value;
  const read = () => (input.value === shown ? value : input.value);
  return { input, read, element: [input, h("datalist", { id: "users" }, options)] };
}
