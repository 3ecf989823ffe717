// Pointer chasing and byte loops: a linked list, a search tree, an LZ77 matcher and an edit distance.
#include "bare.h"

#define COUNT 4096
typedef struct Node {
  struct Node *next, *child[2];
  uint32_t key;
} Node;
static Node nodes[COUNT];
static uint8_t text[1 << 14];
static uint16_t last_seen[4096], distances[2][257];

static Node *reversed(Node *list, uint32_t *sum) {
  Node *result = NULL;
  while (list) {
    Node *next = list->next;
    *sum += list->key, list->next = result, result = list, list = next;
  }
  return result;
}

static void insert(Node **root, Node *node) {
  while (*root) root = &(*root)->child[node->key > (*root)->key];
  node->child[0] = node->child[1] = NULL, *root = node;
}

static int height(const Node *node) {
  if (!node) return 0;
  int left = height(node->child[0]), right = height(node->child[1]);
  return 1 + (left > right ? left : right);
}

static uint32_t matched_bytes(void) {
  uint32_t total = 0;
  for (size_t i = 0; i + 40 < sizeof text; i++) {
    uint32_t hash = (text[i] << 8 ^ text[i + 1] << 4 ^ text[i + 2]) & 4095, earlier = last_seen[hash], length = 0;
    last_seen[hash] = i;
    while (length < 32 && text[earlier + length] == text[i + length]) length++;
    total += length;
  }
  return total;
}

static uint32_t edit_distance(const uint8_t *a, const uint8_t *b) {
  for (int j = 0; j <= 256; j++) distances[0][j] = j;
  for (int i = 1; i <= 256; i++) {
    uint16_t *row = distances[i & 1], *above = distances[~i & 1];
    row[0] = i;
    for (int j = 1; j <= 256; j++) {
      int changed = above[j - 1] + (a[i - 1] != b[j - 1]), gap = 1 + (row[j - 1] < above[j] ? row[j - 1] : above[j]);
      row[j] = changed < gap ? changed : gap;
    }
  }
  return distances[0][256];
}

int main(void) {
  for (size_t i = 0; i < sizeof text; i++) text[i] = 'a' + (next_random() >> 9 & 3);
  Node *list = NULL;
  for (int i = 0; i < COUNT; i++) nodes[i * 1237 % COUNT].next = list, list = &nodes[i * 1237 % COUNT];
  uint32_t total = 0;
  for (int pass = 0; pass < REPEAT; pass++) {
    Node *root = NULL;
    for (Node *node = list; node; node = node->next) node->key = next_random(), insert(&root, node);
    for (int turn = 0; turn < 16; turn++) list = reversed(list, &total);
    total += height(root) + matched_bytes() + edit_distance(text + (pass & 1023), text + 2000);
  }
  print_hex(total);
  return 0;
}
