// Once this is loaded, the process can connect to one address: that of TILLGATE_API. An attempt at any other ends it,
// before the name is looked up, since a library might swallow an exception. HTTP, TLS and fetch all connect here.
const { Socket } = require("node:net");

const { connect } = Socket.prototype;
const allowed = new URL(process.env.TILLGATE_API).host;

Socket.prototype.connect = function (...given) {
  const [{ host, port }] = given.flat();
  if (`${host}:${port}` !== allowed) {
    console.error(`Stopped on the way to ${host}:${port}`);
    process.exit(1);
  }
  return connect.apply(this, given);
};
