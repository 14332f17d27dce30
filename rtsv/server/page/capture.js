// Runs on the audio thread, and posts blocks of about 40 ms.

registerProcessor("capture", class extends AudioWorkletProcessor {
  block = new Float32Array(2048);
  sampleCount = 0;

  process([[samples]]) {
    if (samples) {
      this.block.set(samples, this.sampleCount);
      this.sampleCount = (this.sampleCount + samples.length) % this.block.length;
      if (!this.sampleCount) this.port.postMessage(this.block);
    }
    return true;
  }
});
