// The chats, and the attachments of drafts, in the browser's IndexedDB, which every tab shares.

/**
 * Returns a function that runs `work` in a transaction, and resolves to the request that it returns.
 * Each store has a database of its own, since an old tab that is open would block an upgrade.
 */
function store(databaseName, name, create) {
  let database;
  const open = (resolve, reject) => {
    const opening = indexedDB.open(databaseName, 1);
    opening.onupgradeneeded = () => create(opening.result);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  };
  return async (mode, work) => {
    const transaction = (await (database ??= new Promise(open))).transaction(name, mode);
    const request = work(transaction.objectStore(name));
    return new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request);
      transaction.onabort = () => reject(transaction.error);
    });
  };
}

const transact = store("keepwarm", "chats", (database) =>
  database.createObjectStore("chats", { keyPath: "id" }).createIndex("listing", ["updated", "title"]),
);
const withAttachments = store("keepwarm.drafts", "attachments", (database) => database.createObjectStore("attachments"));

export const readAttachments = async (name) => (await withAttachments("readonly", (lists) => lists.get(name))).result;

export const namesWithAttachments = async () => (await withAttachments("readonly", (lists) => lists.getAllKeys())).result;

/** Null leaves no entry. Given the ids that this tab has `known`, it keeps those of other tabs. */
export const writeAttachments = (name, attachments, known) =>
  withAttachments("readwrite", (lists) => {
    lists.get(name).onsuccess = ({ target: { result: stored = [] } }) => {
      const others = known ? stored.filter(({ id }) => !known.has(id)) : [];
      if (attachments || others.length) lists.put([...others, ...(attachments ?? [])], name);
      else lists.delete(name);
    };
  });

export const read = async (id) => (await transact("readonly", (chats) => chats.get(id))).result;

export const remove = (id) => transact("readwrite", (chats) => chats.delete(id));

/** Stores the next revision of `record`. Returns "written", or that another tab has "changed" or "deleted" it. */
export async function write(record) {
  let outcome;
  await transact("readwrite", (chats) => {
    chats.get(record.id).onsuccess = ({ target: { result: stored } }) => {
      if ((stored?.revision ?? 0) !== record.revision) outcome = stored ? "changed" : "deleted";
      else chats.put({ ...record, revision: record.revision + 1 });
    };
  });
  if (!outcome) record.revision += 1;
  return outcome ?? "written";
}

/** One record at a time, since together they may not fit in memory. */
export const forEach = (visit) =>
  transact("readonly", (chats) => {
    chats.openCursor().onsuccess = ({ target: { result: cursor } }) => {
      if (!cursor) return;
      visit(cursor.value);
      cursor.continue();
    };
  });

/** Each chat's `id`, `updated` and `title`, without reading its messages. */
export async function list() {
  const entries = [];
  await transact("readonly", (chats) => {
    chats.index("listing").openKeyCursor().onsuccess = ({ target: { result: cursor } }) => {
      if (!cursor) return;
      entries.push({ id: cursor.primaryKey, updated: cursor.key[0], title: cursor.key[1] });
      cursor.continue();
    };
  });
  return entries;
}
