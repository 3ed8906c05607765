// Sends each argument as a message, and prints the answers.
const words = process.argv.slice(2);
const socket = new WebSocket("wss://api.test/", {
  headers: { Authorization: `Bearer ${process.env.API_KEY}` },
});

socket.onopen = () => socket.send(words.shift());
socket.onmessage = ({ data }) => {
  console.log(data);
  if (words.length) socket.send(words.shift());
  else socket.close();
};
socket.onerror = ({ error }) => {
  console.error(error);
  process.exitCode = 1;
};
