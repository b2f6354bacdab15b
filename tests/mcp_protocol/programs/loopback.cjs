// Preloaded into Node programs that would otherwise listen on every address.
const net = require("node:net");
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  const callbacks = rest.filter((argument) => typeof argument === "function");
  // With a host, `listen` binds only after a look-up, and these programs ask for the port at once.
  const handle = net._createServerHandle("127.0.0.1", Number(port), 4);
  return listen.call(this, handle, ...callbacks);
};
