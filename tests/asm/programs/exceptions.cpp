// Section groups, unwind tables and exception tables.

struct Shape {
  virtual int area() const { return 0; }
  virtual ~Shape();
};

template <typename T> inline T twice(T value) {
  static int calls;
  return value + value + ++calls;
}

void risky(int);

int guarded(int x) {
  Shape shape;
  try {
    risky(twice(x));
    throw shape.area();
  } catch (int code) {
    return twice<short>(code);
  } catch (...) {
    throw;
  }
}
