// The chats in the browser's IndexedDB, which every tab shares.

const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open("keepwarm", 1);
  opening.onupgradeneeded = () => {
    const chats = opening.result.createObjectStore("chats", { keyPath: "id" });
    chats.createIndex("listing", ["updated", "title"]);
  };
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

/** Resolves to the request that `work` returns, once the transaction has committed. */
async function transact(mode, work) {
  const transaction = (await database).transaction("chats", mode);
  const request = work(transaction.objectStore("chats"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request);
    transaction.onabort = () => reject(transaction.error);
  });
}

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
