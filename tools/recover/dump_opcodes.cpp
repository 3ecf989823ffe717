// Prints what libLLVM knows of every Hexagon opcode, as one JSON object a line: its description and
// itineraries as they are stored, its text from the printer, and its fields by running the encoder.

#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCExpr.h"
#include "llvm/MC/MCFixup.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCInstrItineraries.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/MCTargetOptions.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/JSON.h"

#include <map>

using namespace llvm;

extern "C" void LLVMInitializeHexagonTargetInfo();
extern "C" void LLVMInitializeHexagonTargetMC();

struct Dumper {
  Triple triple{"hexagon"};
  std::string error;
  const Target *target = TargetRegistry::lookupTarget(triple, error);
  MCTargetOptions options;
  MCRegisterInfo *registers = target->createMCRegInfo(triple);
  MCInstrInfo *instructions = target->createMCInstrInfo();
  MCAsmInfo *asmInfo = target->createMCAsmInfo(*registers, triple, options);
  MCSubtargetInfo *subtarget = target->createMCSubtargetInfo(triple, "hexagonv81", "+hvxv81");
  MCContext context{triple, asmInfo, registers, subtarget};
  std::unique_ptr<MCInstPrinter> printer = newPrinter();
  MCCodeEmitter *emitter = target->createMCCodeEmitter(*instructions, context);
  std::map<std::string, unsigned> opcodeNamed, registerNamed;

  Dumper() {
    for (unsigned opcode = 0; opcode < instructions->getNumOpcodes(); ++opcode)
      opcodeNamed[instructions->getName(opcode).str()] = opcode;
    for (unsigned number = 1; number < registers->getNumRegs(); ++number)
      registerNamed[registers->getName(number)] = number;
  }

  std::unique_ptr<MCInstPrinter> newPrinter() {
    return std::unique_ptr<MCInstPrinter>(target->createMCInstPrinter(triple, 0, *asmInfo, *instructions, *registers));
  }

  MCOperand constant(int64_t value) { return MCOperand::createExpr(MCConstantExpr::create(value, context)); }
  MCOperand named(const std::string &name) { return MCOperand::createReg(registerNamed.at(name)); }

  MCInst packet(const std::vector<MCInst> &members) {
    MCInst bundle;
    bundle.setOpcode(opcodeNamed.at("BUNDLE"));
    bundle.addOperand(MCOperand::createImm(0));
    for (const MCInst &member : members)
      bundle.addOperand(MCOperand::createInst(&member));
    return bundle;
  }

  // The last word of a packet, without its parse bits.
  uint32_t encode(const std::vector<MCInst> &members) {
    SmallVector<char> bytes;
    SmallVector<MCFixup> fixups;
    emitter->encodeInstruction(packet(members), bytes, fixups, *subtarget);
    return support::endian::read32le(bytes.end() - 4) & ~0xc000u;
  }

  // Operand n prints as v(20+n) if it is a register and as $n if not.
  std::string text(unsigned opcode) {
    MCInst instruction;
    instruction.setOpcode(opcode);
    unsigned index = 0;
    for (const MCOperandInfo &operand : instructions->get(opcode).operands()) {
      const MCSymbol *symbol = context.getOrCreateSymbol("_$" + Twine(index));
      instruction.addOperand(operand.RegClass >= 0 ? named("V" + std::to_string(20 + index))
                                                  : MCOperand::createExpr(MCSymbolRefExpr::create(symbol, context)));
      ++index;
    }
    std::string result;
    raw_string_ostream stream(result);
    // A printer remembers that it has seen an extender, so each opcode gets a new one.
    newPrinter()->printInst(&instruction, 0, "", *subtarget, stream);
    return result;
  }

  MCInst copy(bool vector, int number) {
    MCInst result;
    result.setOpcode(opcodeNamed.at(vector ? "V6_vassign" : "A2_tfr"));
    for (int repeat = 0; repeat < 2; ++repeat)
      result.addOperand(named((vector ? "V" : "R") + std::to_string(number)));
    return result;
  }

  // For each operand, the word that each register or each single bit gives, the others being at rest.
  void addEncodings(unsigned opcode, json::Object &entry, json::Array &operands) {
    const MCInstrDesc &description = instructions->get(opcode);
    int newOperand = description.TSFlags >> 14 & 1 ? description.TSFlags >> 16 & 7 : -1;
    MCInst rest;
    rest.setOpcode(opcode);
    for (const MCOperandInfo &operand : description.operands())
      rest.addOperand(operand.RegClass < 0 ? constant(0)
                                           : MCOperand::createReg(registers->getRegClass(operand.RegClass).getRegister(0)));
    bool vector = newOperand >= 0 && *registers->getName(rest.getOperand(newOperand).getReg()) == 'V';
    if (newOperand >= 0)
      rest.getOperand(newOperand) = copy(vector, 1).getOperand(0);
    auto word = [&](const MCInst &instruction) { return encode({copy(vector, 1), instruction}); };
    entry["word"] = word(rest);
    for (unsigned index = 0; index < description.getNumOperands(); ++index) {
      json::Object words;
      MCInst changed = rest;
      int registerClass = description.operands()[index].RegClass;
      if (int(index) == newOperand) {
        words["2"] = word(rest);
        words["4"] = encode({copy(vector, 1), copy(vector, 2), rest});
      } else if (registerClass >= 0) {
        for (MCPhysReg number : registers->getRegClass(registerClass)) {
          std::string name;
          raw_string_ostream stream(name);
          printer->printRegName(stream, number);
          changed.getOperand(index) = MCOperand::createReg(number);
          words[name] = word(changed);
        }
      } else {
        for (int bit = 0; bit < 32; ++bit) {
          changed.getOperand(index) = constant(int64_t(1) << bit);
          words[std::to_string(bit)] = word(changed);
        }
      }
      (*operands[index].getAsObject())["words"] = std::move(words);
    }
  }

  json::Array names(ArrayRef<MCPhysReg> numbers) {
    json::Array result;
    for (MCPhysReg number : numbers)
      result.push_back(registers->getName(number));
    return result;
  }

  json::Object describe(unsigned opcode) {
    const MCInstrDesc &description = instructions->get(opcode);
    unsigned schedule = description.getSchedClass();
    json::Object entry{{"name", instructions->getName(opcode)},
                       {"text", text(opcode)},
                       {"target_flags", description.TSFlags},
                       {"definitions", description.getNumDefs()},
                       {"implicit_reads", names(description.implicit_uses())},
                       {"implicit_writes", names(description.implicit_defs())},
                       {"pseudo", description.isPseudo()},
                       {"load", description.mayLoad()},
                       {"store", description.mayStore()},
                       {"branch", description.isBranch()},
                       {"call", description.isCall()},
                       {"return", description.isReturn()}};
    json::Object units;
    for (const char *version : {"68", "69", "71", "73", "75", "79", "81"}) {
      InstrItineraryData itinerary = subtarget->getInstrItineraryForCPU(std::string("hexagonv") + version);
      json::Array stages;
      for (auto *stage = itinerary.beginStage(schedule); stage != itinerary.endStage(schedule); ++stage)
        stages.push_back(stage->getUnits());
      units[version] = std::move(stages);
    }
    entry["units"] = std::move(units);
    InstrItineraryData v73 = subtarget->getInstrItineraryForCPU("hexagonv73");
    json::Array operands;
    for (unsigned index = 0; index < description.getNumOperands(); ++index) {
      int registerClass = description.operands()[index].RegClass;
      operands.push_back(json::Object{
          {"class", registerClass < 0 ? "" : registers->getRegClassName(&registers->getRegClass(registerClass))},
          {"tied", description.getOperandConstraint(index, MCOI::TIED_TO)},
          {"stage", v73.getOperandCycle(schedule, index).value_or(0)}});
    }
    if (!description.isPseudo())
      addEncodings(opcode, entry, operands);
    entry["operands"] = std::move(operands);
    return entry;
  }
};

int main() {
  LLVMInitializeHexagonTargetInfo();
  LLVMInitializeHexagonTargetMC();
  Dumper dumper;
  for (auto &[name, opcode] : dumper.opcodeNamed) {
    // The rest are the compiler's own opcodes, which have no text.
    bool numbered = name.size() > 3 && (std::isdigit(name[1]) || std::isdigit(name[2])) && name.find('_') <= 3;
    bool absolute = StringRef(name).starts_with("PS_") && StringRef(name).ends_with("abs");
    if (numbered || absolute || StringRef(name).starts_with("dep_"))
      outs() << json::Value(dumper.describe(opcode)) << "\n";
  }
}
