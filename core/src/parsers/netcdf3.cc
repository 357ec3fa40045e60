// netCDF-3: CDF-1, 2 and 5. A variable's bytes lie where the header says, and each record is a chunk.
#include "core/src/kernels/checksum.h"
#include "core/src/parsers/parser.h"

namespace sds {
namespace {

constexpr uint32_t kNetcdf3Format = 1;
constexpr uint64_t kHeaderReadBytes = 16 << 10;
constexpr std::string_view kNetcdf3Types[] = {"'|i1'", "'|S1'", "'>i2'", "'>i4'", "'>f4'", "'>f8'",
                                              "'|u1'", "'>u2'", "'>u4'", "'>i8'", "'>u8'"};

uint64_t padded(uint64_t bytes) { return ceil_div(bytes, 4) * 4; }

// Takes the header's fields, one after another.
class Netcdf3Header {
 public:
  Netcdf3Header(const Storage& storage, uint64_t size) : storage_(storage), size_(size) {}

  std::string_view take(uint64_t bytes) {
    skip(bytes);
    if (at_ > start_ + buffer_.size()) {
      start_ = at_ - bytes;
      buffer_.resize(std::min(size_ - start_, std::max(bytes, kHeaderReadBytes)));
      storage_.read(start_, reinterpret_cast<std::byte*>(buffer_.data()), buffer_.size());
    }
    return std::string_view(buffer_).substr(at_ - bytes - start_, bytes);
  }
  uint64_t number(size_t bytes) {
    Bytes field = std::as_bytes(std::span(take(bytes)));
    return take_big_endian(field, bytes);
  }
  // Of things that each take a byte at the least.
  uint64_t count() {
    const uint64_t found = number(count_bytes);
    return require_format(found <= size_), found;
  }
  // A list begins with a tag.
  uint64_t items() { return skip(4), count(); }
  std::string name() {
    const uint64_t bytes = count();
    return std::string(take(padded(bytes)).substr(0, bytes));
  }
  std::string_view type() {
    const uint64_t index = number(4) - 1;
    return require_format(index < std::size(kNetcdf3Types)), kNetcdf3Types[index];
  }
  void skip_attributes() {
    for (uint64_t left = items(); left > 0; --left) {
      skip(padded(count()));
      const uint64_t element_bytes = type()[3] - '0';
      skip(padded(element_bytes * count()));
    }
  }

  size_t count_bytes = 4;

 private:
  void skip(uint64_t bytes) {
    require_format(bytes <= size_ - at_);
    at_ += bytes;
  }

  const Storage& storage_;
  const uint64_t size_;
  uint64_t at_ = 0;
  uint64_t start_ = 0;  // of the buffer
  std::string buffer_;
};

// Variables that are empty, have too many axes, or go on past the file's end are left out.
std::optional<std::vector<Dataset>> list_netcdf3(const Storage& storage, const Source& source) {
  Netcdf3Header header(storage, source.size);
  if (source.size < 3 || header.take(3) != "CDF") return std::nullopt;
  const uint64_t version = header.number(1);
  require_format(version == 1 || version == 2 || version == 5);
  header.count_bytes = version == 5 ? 8 : 4;
  const uint64_t records = header.number(header.count_bytes);
  std::vector<uint64_t> sides;  // 0 for the records
  for (uint64_t left = header.items(); left > 0; --left) {
    header.name();
    sides.push_back(header.number(header.count_bytes));
  }
  header.skip_attributes();

  std::vector<Dataset> variables;
  std::vector<uint64_t> in_record;
  for (uint64_t left = header.items(); left > 0; --left) {
    Dataset variable{{.source = source, .format = kNetcdf3Format, .name = "/" + header.name()}};
    const uint64_t rank = header.count();
    bool has_records = false;
    double chunk_bytes = 1;
    for (uint64_t axis = 0; axis < rank; ++axis) {
      const uint64_t dimension = header.count();
      require_format(dimension < sides.size() && (axis == 0 || sides[dimension] > 0));
      has_records = has_records || sides[dimension] == 0;
      chunk_bytes *= std::max<uint64_t>(1, sides[dimension]);
      if (rank <= kMaxRank) variable.shape.push_back(std::max<uint64_t>(1, sides[dimension]));
    }
    header.skip_attributes();
    variable.dtype = header.type();
    variable.element_bytes = variable.dtype[3] - '0';
    header.number(header.count_bytes);  // its size, which may have overflowed
    variable.address = header.number(version == 1 ? 4 : 8);
    chunk_bytes *= variable.element_bytes;
    require_format(chunk_bytes < 0x1p53);
    if (has_records) in_record.push_back(chunk_bytes);
    if (rank > kMaxRank || (has_records && records == 0)) continue;
    if (rank == 0) variable.shape.push_back(1);
    if (has_records) variable.chunk = variable.shape, variable.shape[0] = records;
    variable.max_shape = variable.shape;
    variable.stored_bytes = product(variable.shape) * variable.element_bytes;
    variables.push_back(variable);
  }
  uint64_t record_bytes = 0;
  for (const uint64_t bytes : in_record)
    require_format((record_bytes += in_record.size() == 1 ? bytes : padded(bytes)) < kMaxDatasetBytes);
  for (Dataset& variable : variables) variable.chunk_stride = record_bytes;
  std::erase_if(variables, [&](const Dataset& variable) {
    const double before_last = variable.chunk.empty() ? 0 : (records - 1.0) * record_bytes;
    return before_last + variable.address + variable.chunk_bytes() > source.size;
  });
  return variables;
}

struct RecordIndex final : ChunkIndex {
  explicit RecordIndex(const StoredArray& array) : array(array) {}

  std::vector<ChunkPlace> find(const Storage& /*storage*/, std::span<const uint64_t> chunks) const override {
    std::vector<ChunkPlace> places;
    for (const uint64_t record : chunks) {
      require_format(1.0 * record * array.chunk_stride + array.address + array.chunk_bytes() <=
                     array.source.size);
      places.push_back({array.address + record * array.chunk_stride, array.chunk_bytes()});
    }
    return places;
  }
  uint64_t encoding(const Storage& /*storage*/) const override {
    return checksum(array.dtype.data(), array.dtype.size(), array.signature()) | 1;
  }

  const StoredArray& array;
};

std::unique_ptr<const ChunkIndex> open_records(const Storage& /*storage*/, const StoredArray& array,
                                               bool /*may_keep*/) {
  return std::make_unique<RecordIndex>(array);
}

const Registered<Parser> kNetcdf3Parser({kNetcdf3Format, open_records, list_netcdf3});

}  // namespace
}  // namespace sds
